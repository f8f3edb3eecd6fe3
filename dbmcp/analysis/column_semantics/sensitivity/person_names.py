"""Detects personal names in values: by a title, by frequent given names and surnames, or by their format."""

import re
from collections.abc import Callable, Sequence

from dbmcp.identifier_tokens import remove_accents

# Both lists omit names that are also ordinary words or well-known places, such as May, Brown and Georgia.
_GIVEN_NAMES = frozenset(
    """aaron abdul abigail adam adrian ahmad ahmed aisha akira alan albert alberto alejandro alessandro alex alexander
    alexandra alexei ali alice alicia alison amanda amelia amina amir amit amy ana anders andre andrea andreas andrei
    andrew andy angela anil anita anja ann anna anne anthony antonio arjun arthur ashley astrid ayse barbara beatriz
    ben benjamin beth betty bjorn bob brandon brenda brian bruce bruno camille carl carla carlos carmen carol caroline
    catherine charles charlie chen chiara chloe chris christina christine christopher cindy claire clara claudia craig
    cynthia dan dana daniel daniela dave david deborah deepak dennis diana diane diego dmitri donald donna doris
    dorothy douglas eduardo edward elena elizabeth ella ellen emily emma eric erik erin ethan eva eve fatima felix
    fernando fiona francesca francesco francisco francois frank fred gabriel gabriela gary george giovanni giulia
    giuseppe greg gregory hannah hans harold harry hassan heather heidi helen helga henry hiroshi hugo hussein ian
    ibrahim igor ingrid irina isaac isabel isabella ivan jack jacob jacques james jane janet jason javier jean jeff
    jeffrey jennifer jenny jeremy jerry jessica jill jim joan joanna joao joe johan johann john jon jonas jonathan jorge
    jose joseph joshua joyce juan judith judy julia julie jurgen justin karen karl kate katarzyna katherine kathleen
    katie keith kelly ken kenji kenneth kevin kim klaus kofi kwame kyle larry lars laura lauren layla lena leo liam
    linda lisa liz luca lucas lucia lucy luis luke manuel marco marcus margaret maria marie mario marta martha martin
    mary mateo matt matteo matthew megan mehmet mei melissa mia michael michelle miguel mike mohamed mohammad mohammed
    monica muhammad mustafa nadia nancy natalia natalie natasha nathan neha nicholas nick nicolas nicole nikolai nina
    noah nora olga oliver olivia omar oscar pablo pamela paolo patricia patrick paul paula pedro peter petra philip
    pierre piotr pooja priya rachel rafael rahul raj rajesh ralph ravi raymond rebecca ricardo richard rita robert
    roberto roger ronald rosa ruth ryan sabine sally sam samantha samuel sandra sanjay sara sarah scott sean sergei
    sergio sharon shirley simon sofia sophia sophie stefan stephanie stephen steve steven sue sunil susan sven takashi
    tanya tatiana teresa thomas tim timothy tina todd tom tomas tony tyler ursula valentina vera victor vikram vincent
    vladimir walter wei wendy william wolfgang yuki yusuf zachary zoe""".split()
)
_SURNAMES = frozenset(
    """adams ali allen alvarez andersen anderson bailey baker becker bennett bernard bianchi campbell carter castro chan
    chang chavez chen choi clark cohen collins cooper costa cruz davies davis diaz doe dubois dupont edwards evans
    fernandez ferreira fischer fisher flores garcia gomez gonzalez gupta gutierrez hansen harris hernandez hoffmann
    huang hughes ito ivanov jackson jansen jensen jimenez johansson johnson jones kaya kelly khan kim kobayashi kowalski
    kumar larsen lee lewis lin liu lopez martin martinez mendoza meyer miller mitchell moore morales moreau morgan
    morris mueller muller murphy myers nakamura nelson nguyen nielsen novak nowak okafor oliveira ortiz parker patel
    pereira perez peterson petrov phillips ramirez ramos reyes richardson rivera roberts robinson rodriguez rogers rossi
    ruiz russo sanchez santos sato schmidt schneider schulz shah sharma silva singh smith souza stewart suzuki takahashi
    tanaka taylor thomas thompson torres tran turner wagner walker wang watanabe watson weber williams wilson wong
    wright yamamoto yang yilmaz zhang zhao zhou""".split()
)
# Words that mark a capitalized phrase as a label, such as `Home Office`.
_LABEL_WORDS = frozenset(
    """access account air all and annual area asia audio auto bank basic big black blue book box business call car card
    care cash center central check class club coast consumer corporate credit customer data day debit default delivery
    direct district drama early east eastern economy end energy enterprise europe express extra fast field file final
    first food for free full general gift gold good goods green group hard health heavy high hip hold home hot human in
    income internal island kingdom large late level life light line local long low mail main manager market media medium
    metal middle mobile monthly music national new night no non north northern not of off office old on one online only
    open order other out pack paid part party pay per phone plan plus pop post power premium private pro progress public
    real red regular retail review risk rock room sales same school science search second self senior service short
    silver site small social soft south southern special sports staff standard states stock store street super support
    system team tech term test the third ticket time to top total transfer trial type united up user very video water
    web week west western white wire with work world year
    bay beach city college county degree fort harbor heights lake las los mount port river saint san santa sao
    springs university valley""".split()
)
_CATEGORY_WORDS = _LABEL_WORDS | frozenset(
    "active inactive pending enabled disabled admin editor viewer member guest male female yearly".split()
)
_LABEL_SUFFIXES = ("tion", "tions", "sion", "ment", "ments", "ing", "ed", "ics", "ity", "ies", "ness", "ware", "ly")
_PARTICLES = frozenset("van von der den de del della di da dos du la le al el bin ibn".split())
_TITLE = re.compile(r"(?i:dr|mr|mrs|ms|miss|prof|herr|frau|mme|dra|sra)\.? +[^\W\d]|.*, (MD|PhD|RN|Jr|Sr)\b")
_INITIAL_AND_SURNAME = re.compile(r"[^\W\d_]\. ?[^\W\d_]{4,}|[^\W\d_]{3,},? (?:[^\W\d_]\. ?){1,2}")
_EAST_ASIAN_NAME = re.compile(
    "[王李张張刘劉陈陳杨楊赵趙吴吳周徐孙孫朱胡郭何林罗羅郑鄭梁谢謝宋唐许許韩韓冯馮邓鄧曹彭曾肖董袁潘蒋蔡杜黄黃马馬]"
    "[一-鿿]{1,2}"
    "|(佐藤|鈴木|高橋|田中|伊藤|渡辺|山本|中村|小林|加藤|吉田|山田) ?[ぁ-鿿]{0,3}"
    "|[김이박최정강조윤장임한오서신권][가-힣]{2}"
)


def are_full_names(values: Sequence[str]) -> bool:
    """Return whether more than half of `values` are full names, such as `John Smith` or `Dr. Lee`."""
    return _compute_match_ratio(values, _is_full_name) > 1 / 2


def are_likely_person_names(values: Sequence[str]) -> bool:
    """Return whether at least a third of `values` contain a known name, or more than half have the format of a name."""
    return (
        _compute_match_ratio(values, _has_known_name) >= 1 / 3
        or _compute_match_ratio(values, _has_person_name_format) > 1 / 2
    )


def are_category_labels(values: Sequence[str]) -> bool:
    """Return whether more than half of `values` consist of words that are typical of a label."""
    return (
        _compute_match_ratio(values, lambda value: _CATEGORY_WORDS.issuperset(re.split("[ _-]", value.lower()))) > 1 / 2
    )


def _compute_match_ratio(values: Sequence[str], predicate: Callable[[str], bool]) -> float:
    return sum(map(predicate, values)) / len(values) if values else 0


def _is_full_name(value: str) -> bool:
    words = _split_words(value)
    if _TITLE.match(value):
        return True
    if not 2 <= len(words) <= 3:
        return False
    has_given_name = words[0] in _GIVEN_NAMES
    has_surname = words[-1] in _SURNAMES
    return (has_given_name and has_surname) or ((has_given_name or has_surname) and _has_person_name_format(value))


def _has_known_name(value: str) -> bool:
    words = _split_words(value)
    if _TITLE.match(value):
        return True
    if len(words) > 4 or not _LABEL_WORDS.isdisjoint(words[:1]):
        return False
    # The last condition matches user names such as `jsmith`.
    return any(word in _GIVEN_NAMES or word in _SURNAMES or (len(word) > 5 and word[1:] in _SURNAMES) for word in words)


def _has_person_name_format(value: str) -> bool:
    """Match an East Asian name, a surname with an initial, or 2 or 3 capitalized words that are not label words."""
    if _EAST_ASIAN_NAME.fullmatch(value) or _INITIAL_AND_SURNAME.fullmatch(value):
        return True
    words = [word for word in value.replace(",", " ").split() if word not in _PARTICLES]
    if not 2 <= len(words) <= 3 or value.isupper():
        return False
    is_capitalized = all(word[0].isupper() and re.sub("[-.'’]", "", word).isalpha() for word in words)
    return is_capitalized and not any(
        word in _LABEL_WORDS or (len(word) > 5 and word.endswith(_LABEL_SUFFIXES)) for word in _split_words(value)
    )


def _split_words(value: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", remove_accents(value).casefold())
