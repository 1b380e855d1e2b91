"""English abbreviations: the segmenter must not stop at their full stops, and `spelling` reads them out."""

# These lead into the next word, so they never end a sentence.
LEADING = {
    "Mr": "mister", "Mrs": "missus", "Ms": "miz", "Prof": "professor", "Rev": "reverend", "Hon": "honorable",
    "Gen": "general", "Col": "colonel", "Capt": "captain", "Lt": "lieutenant", "Sgt": "sergeant", "Sen": "senator",
    "Rep": "representative", "Gov": "governor", "Mt": "mount", "vs": "versus", "cf": "compare",
    "e.g": "for example", "E.g": "for example", "i.e": "that is", "I.e": "that is", "approx": "approximately",
}  # fmt: skip
# These may end one. "Dr" and "St" are read otherwise after a street's name.
TRAILING = {
    "Dr": "doctor", "St": "saint", "Jr": "junior", "Sr": "senior", "Ave": "avenue", "Rd": "road", "Ln": "lane",
    "Blvd": "boulevard", "Apt": "apartment", "Inc": "incorporated", "Ltd": "limited", "Co": "company",
    "Corp": "corporation", "Dept": "department", "dept": "department", "etc": "et cetera", "misc": "miscellaneous",
    "Ph.D": "pee aitch dee", "Mon": "Monday", "Tue": "Tuesday", "Tues": "Tuesday", "Wed": "Wednesday",
    "Thu": "Thursday", "Thurs": "Thursday", "Fri": "Friday", "al": "al", "Ct": "court", "Hwy": "highway",
    "Expy": "expressway", "Pkwy": "parkway", "Ste": "suite",
}  # fmt: skip
# These are abbreviations only before a number: "No. 5", but "No. Not today."
NUMBERED = {
    "No": "number", "Fig": "figure", "fig": "figure", "Vol": "volume", "vol": "volume",
    "Ch": "chapter", "Sec": "section", "ext": "extension", "Ext": "extension", "p": "page", "pp": "pages",
    "N°": "number",
}  # fmt: skip
MONTHS = {
    "Jan": "January", "Feb": "February", "Mar": "March", "Apr": "April", "Jun": "June", "Jul": "July",
    "Aug": "August", "Sep": "September", "Sept": "September", "Oct": "October", "Nov": "November", "Dec": "December",
}  # fmt: skip
UNITS = ("ft", "lb", "lbs", "oz", "min", "sec", "hr", "hrs", "tsp", "tbsp")

# After an abbreviation a capital proves nothing ("U.S. Army", "5 p.m. Friday"), but one of these words does.
SENTENCE_STARTER = (
    r"(?:A|After|All|Also|An|And|Are|As|At|But|Can|Could|Did|Do|Does|Don|For|He|Her|Here|His|How|However|I|If|In|Is|It"
    r"|Its|Let|My|Next|No|Now|On|Our|Please|See|She|So|Thank|Thanks|That|The|Their|Then|There|These|They|This|Those"
    r"|We|What|When|Where|Which|Who|Why|Would|Yes|You|Your)\b(?!\.)"
)
