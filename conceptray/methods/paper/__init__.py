"""The methods of Patrício, Teixeira and Neves (ISBI 2024)."""
