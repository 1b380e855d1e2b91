"""What the segmenter knows of languages other than English: which full stops do not end a sentence."""

from msgspec import Struct


class Language(Struct, frozen=True):
    # Abbreviations that lead into a name or a number, beyond the titles that all languages share.
    leading: frozenset[str] = frozenset()
    # A number with a full stop is an ordinal, as in "am 9. November".
    dotted_ordinals: bool = False


def _words(words: str) -> frozenset[str]:
    return frozenset(words.split())


# None of these is a word that ends sentences in a common language, so they hold whatever the language.
TITLES = _words(
    "Sra Sras Sres Srta Dra Dña Lic Ing Avda Ud Uds Mme Mmes Mlle Mgr Sig Sig.ra Dott Dott.ssa Avv Hr Hrn Skt Dhr Mevr "
    "Mw Exmo Exma bzw ggf vgl inkl zzgl evtl bijv napr např tzv np Nr Bd pág núm ул пл проф акад им напр вкл тов"
)
# Words that are far likelier to start a sentence than to follow an abbreviation or an ordinal.
STARTERS = _words(
    "Der Die Das Ein Eine Ich Du Er Sie Es Wir Ihr Aber Und Dann Danach Wie Was Wenn Bitte "
    "El La Los Las Un Una Yo Pero Luego Le Les Une Je Il Elle Nous Vous Mais Puis Ce Lo Gli Io Poi Eu Ele Ela Os Mas "
    "De Het Een Ik Hij Wij Maar Det Den Jeg Jag Vi Han Hun Hon Hvad Men "
    "Я Он Она Они Мы Вы Это Но А В На Там Потом Затем"
)
# With no language given, a number and a full stop are an ordinal only between one of these and a month or lower case.
BEFORE_ORDINALS = _words("am vom zum im dem den der die das des bis ab seit beim zur")
MONTH_STEMS = r"Jan|Feb|M[aä]r|Apr|Ma[ij]|Ju[nl]|Aug|Sep|O[ck]t|Nov|De[cz]"

_DOTTED = Language(dotted_ordinals=True)
# In these languages, as in any text in Cyrillic, a word in lower case after a full stop goes on with the sentence.
LANGUAGES = {
    **dict.fromkeys(("cs", "sk", "sl", "hr", "sr", "bs", "hu", "fi", "et", "lv", "is", "tr"), _DOTTED),
    **dict.fromkeys(("da", "no", "nb", "nn"), Language(_words("ca kl nr hr fr evt jf"), dotted_ordinals=True)),
    "de": Language(_words("ca Fr Str Abs Abb Tel sog geb Mio Mrd"), dotted_ordinals=True),
    "pl": Language(_words("ul al dr prof mgr inż godz ok"), dotted_ordinals=True),
    "sv": Language(_words("ca kl nr t.ex bl.a")),
    "nl": Language(_words("dhr mevr ca nr blz o.a")),
    "fr": Language(_words("M MM av bd env ex tél")),
    "es": Language(_words("Sr D Av aprox tel ej")),
    "pt": Language(_words("Sr D Av Eng aprox tel ex")),
    "it": Language(_words("sig dott prof ing avv pag tel es")),
}


def primary(tag: str | None) -> str:
    """The language of a BCP 47 tag, such as "pt" of "pt-BR"; "" for none."""
    return (tag or "").lower().replace("_", "-").partition("-")[0]
