"""Rules for what is read a character at a time: phone numbers, codes, and web and postal addresses."""

import re

from streamtts.session.text.english.abbreviations import SENTENCE_STARTER
from streamtts.session.text.english.characters import MARKS, name_letters
from streamtts.session.text.english.measures import MEASURE
from streamtts.session.text.english.numbers import digits, say, words
from streamtts.session.text.patterns import Match, any_of
from streamtts.session.text.tokens import Rules

_STATE_NAMES = (
    "AL Alabama,AK Alaska,AZ Arizona,AR Arkansas,CA California,CO Colorado,CT Connecticut,DE Delaware,FL Florida,"
    "GA Georgia,HI Hawaii,ID Idaho,IL Illinois,IN Indiana,IA Iowa,KS Kansas,KY Kentucky,LA Louisiana,ME Maine,"
    "MD Maryland,MA Massachusetts,MI Michigan,MN Minnesota,MS Mississippi,MO Missouri,MT Montana,NE Nebraska,"
    "NV Nevada,NH New Hampshire,NJ New Jersey,NM New Mexico,NY New York,NC North Carolina,ND North Dakota,OH Ohio,"
    "OK Oklahoma,OR Oregon,PA Pennsylvania,RI Rhode Island,SC South Carolina,SD South Dakota,TN Tennessee,TX Texas,"
    "UT Utah,VT Vermont,VA Virginia,WA Washington,WV West Virginia,WI Wisconsin,WY Wyoming,DC D.C"
)
_STATES = {state[:2]: state[3:] for state in _STATE_NAMES.split(",")}
_COMPASS = {"N": "North", "S": "South", "E": "East", "W": "West"}
_STREET = r"(?i:St|Street|Ave|Avenue|Rd|Road|Blvd|Boulevard|Dr|Drive|Ln|Lane|Way|Ct|Hwy|Pkwy|Expy)\b"
# "St" and "Dr" are titles before a name.
_NO_NAME = rf"(?!\.?\s(?!{SENTENCE_STARTER}|Apt\b|Suite\b|Ste\b|Unit\b)\p{{Lu}}\p{{Ll}})"
_NUMBERED_THING = r"order|account|confirmation|reference|tracking|ticket|case|invoice|policy|booking|serial|card|member"
_PATH = r"(?:/[^\s<>\"”]*[\w/])?"
# What a number follows when it is a code. The second kind needs more: "order 1250 units" has none.
_CODE_WORD = (
    r"\b(?i:(?:code|pin|otp|passcode|password|zip|cvv|id|ext|extension|dial|star|last (?:four|4)(?: digits)?"
    r"|end(?:ing|s(?= \w++ \d{4}\b)) (?:in(?! (?:19|20)\d\d\b)|with))"
    rf"|(?:{_NUMBERED_THING}|phone)"
    r"\s++(?:number|no\.|#))(?:\s++(?:is|was|are|number))?:?\s*+#?"
)
_COUNTED = r"(?:second|minute|hour|day|week|month|year|time|word|character|line|dollar)s\b"
_PHONE = (
    r"\+\d{1,3}(?:(?:(?:[\s\-]?\(|[\s\-]|(?<=\)))\d{1,8}\)?){2,5}(?<!\s\d)|\s\d{7,12})"  # after a country code
    r"|(?:1[\s\-.])?(?:\(\d{3}\)[\s\-]?|\d{3}[\s./])\d{3}[\s\-.]\d{4}"
    r"|\(?0\d{1,4}\)?(?:\s\d{3,8}){1,2}(?<=[\d\s)]{10})|0\d(?:\s\d\d){4}"  # with a trunk prefix
    r"|\d{4}(?:\s\d{4}){3}"  # a card
    r"|(?:\d{1,4}-){2,5}\d{3,4}(?:-\d++)?|\d{3}-(?!\d\d00)\d{4}"
)


def _address(match: Match) -> str:
    address = re.sub(r"^(?:https?://|mailto:)|/$", "", match[0])
    # Short parts with no vowel are spelled, and so is a country's domain.
    short = r"\b(?:a|io|ai|[b-df-hj-np-tv-xz]{2,4})\b|(?<=\.)(?!co|me)[a-z]{2}(?=/|$)|\d+"
    return re.sub(rf"{short}|[.\-_:?~]", lambda part: say(MARKS.get(part[0]) or name_letters(part[0])), address)


def _groups(match: Match) -> str:
    said = ", ".join(map(name_letters, re.findall(r"[A-Za-z\d]+", match[0])))
    return say("plus " * match[0].startswith("+") + said)


def _house(match: Match) -> str:
    return say(f"{words(match[1])} {'oh ' * match[2].startswith('0')}{words(match[2])}")


def _vanity(match: Match) -> str:
    area = "eight hundred" if match[1] == "800" else digits(match[1])
    return say(f"one, {area}, {re.sub(r'[0-9]+', lambda part: say(digits(part[0])), match[2]).replace('-', ' ')}")


ADDRESSES = Rules(
    [
        (r"(?:https?://|www\.|mailto:)[^\s<>\"”]*[\w/]", _address),
        (rf"(?<![\w.+&\-])[\w.+&\-]++@[\w\-]++(?:\.[\w\-]++)++{_PATH}", _address),
        # A domain, a file or a name in a program.
        (rf"(?<![\w.\-])(?![a-z]\.[a-z]\b|[\d.]++\p{{L}})(?:[\w\-]++\.(?=\w))++[a-z][a-z\d]++\b{_PATH}", _address),
        (rf"(?<![\w$.,\-])([1-9]\d?)(?!00)(\d\d)(?=\s(?:[\p{{Lu}}\d]\w*+\.?\s){{1,3}}(?=\p{{Lu}}){_STREET})",
         _house),
        (rf"\b[NSEW]\b(?<=[\d\s]\s.)\.?(?=\s(?:\w++\s){{1,2}}{_STREET})", lambda match: _COMPASS[match[0][0]]),
        (rf"\b{any_of(_STATES)}(?:(?=,?\s\d{{5}}\b(?!\s{_COUNTED}))(?<=,\s..|[^I].|IL|IA)"
         rf"|(?<={_STREET}\.?,\s[\w\s]{{1,30}},\s..)\b)", lambda match: _STATES[match[0]]),
        (rf"\b\d{{5}}(?<=\b{any_of([*_STATES.values(), 'ID', 'IN'])},?\s\d++)(?:-\d{{4}})?\b(?!\s\p{{Ll}}++s\b)",
         _groups),
        (rf"(?<=\p{{Lu}}\p{{Ll}}++\s)St\b{_NO_NAME}", "Street"),
        (r"(?<=\d(?:st|nd|rd|th)\s)[Ss]t\b", "Street"),
        (r"(?<=[\d\s]\s(?:\p{Lu}\p{Ll}++\s){1,2})Dr\b" + _NO_NAME, "Drive"),
        (r"(?<=\bStreet|\bDrive)\.(?=,|\s\p{Ll})", ""),
    ]
)  # fmt: skip
CODES = Rules(
    [
        (r"(?<![\w.,+]|\d\s)[1-9]\d{0,2}(?: \d{3})++(?<=000)\b", lambda match: match[0].replace(" ", ",")),  # no phone
        (r"\b1-(8\d\d)-((?=[\d\-]*+[A-Z])[A-Z\d]++(?:-[A-Z\d]++)*+)\b", _vanity),
        (rf"(?<![\w\-.]|\d\s(?=\+))(?:{_PHONE})(?!\d|\s?{MEASURE})", _groups),
        (r"(?<![\w.])(?=[\d.]*?\d{3})\d{1,3}(?:\.\d{1,3}){3}(?!\.?\d)", _address),  # an IP address
        (r"\b911\b(?<=(?i:call)\s911)", _groups),
        (rf"\b(?![1-5]00\b(?<=(?i:error|status) code \d++))"
         rf"\d{{2,}}+(?<={_CODE_WORD}\d++)(?<=\d{{3}}|star\s++\d++)(?:[\-\s]\d{{3,}}+)*+"
         rf"(?![\w%]|[.,]\d|\s(?:{MEASURE}|{_COUNTED}))", _groups),
        # An amount this long would have a comma in it, or say what it counts.
        (rf"\b\d{{5,}}+(?<=\b(?i:{_NUMBERED_THING})(?:\s(?:is|was))?:?\s\d++)(?![\w%]|[.,]\d|\s(?:{MEASURE}|\w\w\w++(?<=s)))",
         _groups),
        (r"\b40([13])\(?([kb])\b\)?", lambda match: say(f"four oh {name_letters(match[1] + match[2])}")),
        # Letters and digits that take turns, or a few letters and a long number. "B12" and "4x4" are neither.
        (r"(?<![\w\-.])(?=(?:[A-Za-z\d]++-)*?(?:[A-Z]*+\d++[A-Z]{1,3}\d|[A-Z]{1,3}\d++[A-Z]|(?:\d++[a-wyz]{1,2}){2}\d"
         r"|(?:[a-z]{1,2}\d++){2}|(?!USD|EUR|GBP|INR|JPY|Rs)(?:[A-Z]{1,4}-?|[a-z]{1,2})(?!(?:19|20)\d\d\b)\d{4}))"
         r"(?![\w\-]*?[a-z]{4})[A-Za-z\d]++(?:-[A-Za-z\d]++)*+", _groups),
    ]
)  # fmt: skip
