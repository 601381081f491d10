"""The grounded method: detectors find the concepts, and a head weighs them."""
