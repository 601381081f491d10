"""The names of diagnoses that are melanoma, or are not, beyond doubt.

A name counts only if every word of it is listed here. So a hedge, a typo, a mixed class or an abbreviation is never
guessed at: it is simply not recognised, and the user is asked.
"""

from difflib import SequenceMatcher

from conceptray.io.naming import plain


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


MELANOMA = _words("melanoma melanomas melanom melanome melanomes mel")
MELANOMA_NAMES = ("mm", "lmm", "lentigo maligna")
MELANOMA_DETAILS = _words("""
    malignant malignes maligna cutaneous skin primary invasive in situ insitu nos thin thick metastatic metastasis
    superficial spreading nodular acral lentiginous lentigo amelanotic hypomelanotic desmoplastic nevoid naevoid
    spitzoid mucosal subungual ulcerated breslow less more than to mm < > ≤ ≥
""")
NON_MELANOCYTIC = _words("""
    keratosis keratoses bkl sk sek ak ack akiec carcinoma carcinomas bcc scc dermatofibroma dermatofibromas df
    vascular vasc angioma hemangioma haemangioma angiokeratoma granuloma keratoacanthoma acanthoma bowen wart warts
    verruca eczema dermatitis psoriasis acne scar cyst
""")
OTHER_DIAGNOSES = NON_MELANOCYTIC | _words("""
    nevus nevi naevus naevi nv nev mole moles lentigo lentigines melanosis macule benign normal healthy other others
""")
OTHER_DETAILS = _words("""
    melanocytic common atypical dysplastic clark reed spitz blue combined congenital dermal intradermal compound
    junctional recurrent halo acral seborrheic seborrhoeic actinic solar lichenoid pigmented basal squamous cell
    intraepithelial pyogenic simplex atopic lesion lesions skin like s disease in situ nos and or
""")
DENIALS = ("no", "non", "not")
LIKELY_POSITIVE = _words("ssm mis nm alm lm mm lmm malignant maligna cancer positive yes true 1")


def is_melanoma(name: str) -> bool:
    words = [word for word in plain(name).removesuffix(" not otherwise specified").split() if not word.isdigit()]
    named = not MELANOMA.isdisjoint(words) and {*words} <= MELANOMA | MELANOMA_DETAILS
    # A number beside the name is a thickness if it has a unit, and otherwise may be a code for yes or no.
    coded = any(map(str.isdigit, plain(name).split())) and "mm" not in words
    return "?" not in name and ((named and not coded) or plain(name) in MELANOMA_NAMES)


def is_other_diagnosis(name: str) -> bool:
    words = plain(name).split()
    named = not OTHER_DIAGNOSES.isdisjoint(words) and {*words} <= OTHER_DIAGNOSES | OTHER_DETAILS
    denied = any("".join(words) == denial + melanoma for denial in DENIALS for melanoma in MELANOMA)
    return "?" not in name and (named or denied)


def seems_positive(name: str) -> bool:
    """Good enough to suggest an answer to the user, and never to decide one."""
    words = plain(name).split()
    if words and words[0] in DENIALS:
        return False
    return any(word in LIKELY_POSITIVE or SequenceMatcher(None, word, "melanoma").ratio() > 0.85 for word in words)


def is_non_melanocytic(name: str) -> bool:
    words = {*plain(name).split()}
    return bool(words & NON_MELANOCYTIC) and not words & (OTHER_DIAGNOSES - NON_MELANOCYTIC)
