"""Tells the S3 faults that last from those that may pass, as pyarrow and boto3 word them."""

import re

NO_BUCKET = "the bucket does not exist"
NO_CREDENTIALS = "no usable credentials were found"
EXPIRED = "the credentials have expired"
DENIED = "access is denied"
# Each code is in lower case and without underscores, since the two clients spell them differently.
LASTING = {
    "nosuchbucket": NO_BUCKET,
    "invalidbucketname": NO_BUCKET,
    "nocredentialserror": NO_CREDENTIALS,
    "partialcredentialserror": NO_CREDENTIALS,
    "credentialretrievalerror": NO_CREDENTIALS,
    "profilenotfound": NO_CREDENTIALS,
    "expiredtoken": EXPIRED,
    "tokenrefreshrequired": EXPIRED,
    "tokenretrievalerror": EXPIRED,
    "ssotokenloaderror": EXPIRED,
    "unauthorizedssotokenerror": EXPIRED,
    "invalidtoken": "the session token is wrong",
    "invalidaccesskeyid": "the access key is unknown",
    "signaturedoesnotmatch": "the secret key is wrong",
    "authorizationheadermalformed": "the region or the access key is wrong",
    "accessdenied": DENIED,
    "allaccessdisabled": DENIED,
    "forbidden": DENIED,
    "400": "the request is invalid, as it is with expired credentials",
    "401": DENIED,
    "403": DENIED,
}
# Where an error's text holds its code, the most telling first.
CODES = (r"ExceptionName: (\w+)", r"UNKNOWN \(HTTP status (\d+)", r"AWS Error (\w+)", r"\((\w+)\) when")


def code(error: Exception) -> str:
    text = str(error)
    if re.search(r"^Bucket '.*' not found", text):  # From the search for its region.
        return "NoSuchBucket"
    for pattern in CODES:
        if found := re.search(pattern, text):
            return found[1]
    kind = type(error).__name__
    return kind if _cause(kind) else "no answer"


def is_lasting(error: Exception) -> bool:
    refused = re.search(r"\(HTTP status 40[013]\)", str(error))
    return bool(refused or _cause(code(error)))


def message(uri: str, fault: str) -> str:
    """S3's own text is left out, since it can quote the access key."""
    cause = f": {_cause(fault)}" if _cause(fault) else ""
    return (
        f"S3 refused or failed a request for {uri}{cause} ({fault}). "
        "Check the bucket, the credentials and AWS_ENDPOINT_URL, then run the same command again."
    )


def _cause(fault: str) -> str | None:
    return LASTING.get(fault.replace("_", "").lower())
