"""Classifies a column by its name. Terms match whole words, in lower case and without accents."""

import re
import unicodedata
from enum import Enum, auto
from itertools import pairwise

from dbmcp.identifier_tokens import ends_with_word, has_word, remove_accents, split_identifier
from dbmcp.model.catalog import Column, Table
from dbmcp.model.rows import NUMERIC_CATEGORIES, TypeCategory


class NameClass(Enum):
    """The kind of data that a column's name suggests."""

    SECRET = auto()
    PERSONAL = auto()
    SENSITIVE_TOPIC = auto()  # private even as a flag or a category
    IDENTIFIER = auto()
    CATEGORY = auto()
    UNKNOWN = auto()


def _parse_terms(text: str) -> tuple[str, ...]:
    return tuple(term.replace("_", " ") for term in text.split())


_PASSWORD_TERMS = _parse_terms("""
    pw pwd pswd pswrd psw pwrd pword pass_word pass_phrase pass_code pin pin_code otp totp cvv cvc access_code
    security_code verification_code recovery_code reset_code backup_code auth_code security_answer mot_de_passe mdp
    contrasena contrasenya clave senha palavra_passe parola parol parool kennwort haslo hasło heslo geslo lozinka
    losenord passord adgangskode kodeord salasana jelszo sifre slaptazodis mat_khau kata_sandi sandi mima пароль
    парола лозинка κωδικοσ συνθηματικο סיסמה סיסמא المرور السر رمز पासवर्ड factor_code fa_code mfa_code sms_code
    activation_code confirmation_code invite_code invitation_code unlock_code door_code alarm_code
""")
# A number under one of these names is a count or a surrogate key.
_SECRET_TEXT_TERMS = _parse_terms("""
    pass secret token credential cred api_key access_key private_key license_key secret_key signing_key auth_key
    encrypted cookie salt hash hashed digest jwt bearer signature nonce dsn connection_string session_id session_key
    mnemonic
""")
# These stems are unambiguous even inside a word, and some scripts do not separate words.
_SECRET_SUBSTRING = re.compile(
    "passw|wachtwoord|密码|密碼|口令|密钥|秘钥|密鑰|令牌|パスワード|暗証|비밀번호|암호|รหัสผ่าน", re.IGNORECASE
)
# Lower-case compounds such as `userpass` and `authtoken` have no word boundary to split at.
_SECRET_COMPOUND = re.compile(
    r"\b(?:user|usr|login|admin|root|db|ftp|smtp|mail|wifi|app|api|client|auth|oauth|access|refresh|reset|session|temp"
    r"|tmp|old|new|plain|enc|pw|pwd|pass)(?:pw|pwd|pass|secret|token|hash|salt)s?\b"
)
_LOGIN_TERMS = _parse_terms("""
    login login_name user_name uname usr user account_name benutzer benutzername gebruiker gebruikersnaam usuario
    utilisateur utente логин 用户名
""")
# In these tables, the key of a row is itself the credential.
_CREDENTIAL_TABLES = _parse_terms("""
    session token api_key access_key license_key secret credential password_reset otp invite invitation verification
    auth_code authorization_code recovery_code backup_code
""")
_ACCOUNT_TABLES = _parse_terms("user account login credential admin")
_PERSONAL_TERMS = _parse_terms("""
    email e_mail mail email_address phone phone_number telephone cell_phone home_phone work_phone mobile mobile_phone
    tel fax address addresses addr street street_address post_code postal postal_code zip zip_code latitude longitude
    lat lng lon user_agent host_name ip ip_address ipv mac imei login first_name last_name middle_name full_name
    given_name family_name maiden_name nick_name user_name display_name real_name legal_name screen_name forename
    surname fname lname uname passport social_security id_card id_number license_number licence_number license_no
    license_plate fingerprint credit_card card_no card_number card_num card_holder account_no account_number
    account_num bank_account routing_number sort_code iban ssn sin cpf dni sfz salary salaries wage income assigned_to
    contact_info contact_detail next_of_kin openid unionid wechat qq vorname nachname strasse telefon telefono
    telefone prenom nom adresse nombre apellido direccion correo nome cognome sobrenome endereco voornaam achternaam
    imie nazwisko имя фио фамилия отчество телефон адрес shenfenzheng xingming shouji dianhua dizhi youxiang
    maiden msisdn
""")
_PERSONAL_IDS = _parse_terms("national_id tax_id government_id citizen_id personal_id passport_id email_id login_id")
_PERSONAL_SUBSTRING = re.compile(
    "姓名|姓氏|昵称|暱稱|用户名|账号|帐号|帳號|联系人|收件人|收货人|负责人|创建人|手机|手機|电话|電話|邮箱|郵箱|邮件|地址|住址"
    "|邮编|身份证|身份證|证件号|护照|卡号|车牌|微信|工资|薪|诊断|民族|宗教|氏名|住所|メール|이름|성명|주소|전화"
)
_SENSITIVE_TOPICS = _parse_terms("""
    diagnosis diagnoses ethnic ethnicity religion religious sexual sexuality disability disabilities medication hiv
    allergy allergies
""")
_BIRTH_TERMS = _parse_terms("""
    birth birth_date birth_day birth_year birth_place date_of_birth born dob bday bdate yob geboren geburtsdatum
    geburtstag geboortedatum naissance nacimiento nascimento nascita urodzenia narozeni рождения
""")
_BIRTH_SUBSTRING = re.compile("生日|出生|生年月日|생년월일")
_EVENT_TERMS = _parse_terms("""
    at on create created creation update updated modified deleted hire hired join joined start started end ended from
    to since until last first signup registered registration order open opened close closed expires visit
""")
_PERSON_TERMS = _parse_terms("""
    user customer cust client person people employee emp staff member contact patient student teacher doctor author
    owner manager admin agent buyer seller sender recipient guest visitor subscriber applicant candidate driver
    passenger tenant donor lead account profile assignee reporter creator reviewer operator actor payer payee rep
    therapist physician nurse surgeon dentist clinician counselor counsellor psychologist psychiatrist pharmacist
    caregiver caseworker lawyer attorney judge officer coach trainer tutor instructor professor advisor supervisor
    technician engineer mechanic stylist cashier clerk waiter salesperson approver requester holder beneficiary
    guardian spouse mother father child resident player athlete artist composer director speaker volunteer
    midwife interviewer inspector examiner assessor auditor consultant mentor referee pilot chef courier dispatcher
    prescriber practitioner carer paramedic vet solicitor notary broker recruiter translator interpreter witness
""")
# Occupations such as `hygienist`, `dietitian` and `photographer`. `playlist` and `median` do not match.
_OCCUPATION = re.compile(r"(?:\w{3}[^\Wl]ist|[ai]alist|nalist|ician|itian|arian|grapher)s?$")
_PERSON_SUBSTRING = re.compile("用户|客户|顾客|员工|会员|学生|教师|患者|人员")
# A name that ends in one of these describes what precedes it: `email_status` holds no email address.
_ATTRIBUTE_TERMS = _parse_terms("""
    type kind status statuses state stage phase level tier priority severity category categories class group segment
    role mode method format source channel provider algorithm scope policy strength count length size rate score rating
    grade version plan verified confirmed enabled required sent country countries nation nationality region province
    county city cities continent language locale currency currencies timezone gender sex color colour brand model
    platform os browser genre department industry sector bracket band outcome
""")
_ATTRIBUTE_SUFFIX = re.compile("(状态|类型|级别|类别|分类|国家|城市|省份|地区)$")
_NON_PERSON_ENTITIES = _parse_terms("""
    code title label tag item product sku unit event action reason result outcome topic district territory zone area
    market team company organization publisher manufacturer make supplier vendor carrier airline airport station origin
    destination store shop branch warehouse school course campaign project service feature film movie album track
    playlist book game sport league race circuit position job occupation material species campus borough
    neighborhood neighbourhood venue education degree cuisine
""")
# The name of a setting is in one column and its value, which may be anything, in another.
_SETTINGS_TABLE_TERMS = _parse_terms("""
    setting config configuration option property properties secret credential token session key variable param
    parameter env 配置
""")
_LABEL_NAMES = _parse_terms("name label title description code value")
_NAME_SUFFIX = re.compile(r"(.*?) ?(?:name|handle|alias|名称|名字|名)")


def classify_name(table: Table, column: Column) -> NameClass:
    """Return the class that the name of `column` suggests, given its type and its table."""
    name = _normalize_name(column.name)
    is_numeric = column.category in NUMERIC_CATEGORIES
    is_row_key = name == "code" or (not is_numeric and name in ("id", "sid", "uuid", "key"))
    if is_row_key and ends_with_word(table.name.name, *_CREDENTIAL_TABLES):
        return NameClass.SECRET
    if _is_identifier(table, column, name):
        return NameClass.IDENTIFIER
    if has_word(name, *_SENSITIVE_TOPICS) or ends_with_word(name, "race"):
        return NameClass.SENSITIVE_TOPIC
    if name in _LABEL_NAMES and ends_with_word(table.name.name, *_SENSITIVE_TOPICS):  # as in `diagnoses.name`
        return NameClass.SENSITIVE_TOPIC
    if ends_with_word(name, *_ATTRIBUTE_TERMS) or _ATTRIBUTE_SUFFIX.search(name):
        return NameClass.CATEGORY
    is_secret_text = not is_numeric and (has_word(name, *_SECRET_TEXT_TERMS) or _SECRET_COMPOUND.search(name))
    if has_word(name, *_PASSWORD_TERMS) or _SECRET_SUBSTRING.search(name) or is_secret_text:
        return NameClass.SECRET
    if has_word(name, *_PERSONAL_TERMS, *_PERSONAL_IDS) or _PERSONAL_SUBSTRING.search(name) or is_birth_name(name):
        return NameClass.PERSONAL
    if is_numeric:
        return NameClass.UNKNOWN
    table_name = _normalize_name(table.name.name)
    if ends_with_word(name, "by", "key", *_PERSON_TERMS) or _OCCUPATION.search(name):
        return NameClass.PERSONAL
    if ends_with_word(name, "value", "val", "data", "值") and has_word(table_name, *_SETTINGS_TABLE_TERMS):
        return NameClass.PERSONAL
    if name_match := _NAME_SUFFIX.fullmatch(name):
        return _classify_named_entity(name_match[1] or table_name)
    return NameClass.CATEGORY if ends_with_word(name, *_NON_PERSON_ENTITIES) else NameClass.UNKNOWN


def is_password_name(name: str) -> bool:
    """Return whether `name` denotes the password itself, as `user_pin` does and `password_changed` does not."""
    return ends_with_word(_normalize_name(name), "password", "passwd", *_PASSWORD_TERMS)


def is_birth_name(name: str) -> bool:
    """Return whether the column name `name` refers to birth, as `dob` and `birth_year` do."""
    return has_word(_normalize_name(name), *_BIRTH_TERMS) or bool(_BIRTH_SUBSTRING.search(name))


def is_event_name(name: str) -> bool:
    """Return whether `name` denotes the time of an event other than a birth.

    `purchase_date` names its event in full, whereas `b_date` may abbreviate a birth date.
    """
    words = split_identifier(name)
    is_qualified_date = len(words) > 1 and words[-1] == "date" and len(words[-2]) > 4
    return is_qualified_date or has_word(name, *_EVENT_TERMS) or name.lower() in ("date", "day", "time", "timestamp")


def is_likely_password_by_position(table: Table, column: Column) -> bool:
    """Return whether `column` directly follows the login name, in a table where no column is named as a password."""
    previous = next((first for first, second in pairwise(table.columns) if second.name == column.name), None)
    if previous is None or previous.category is not TypeCategory.TEXT or column.category is not TypeCategory.TEXT:
        return False
    is_account_email = ends_with_word(previous.name, "email") and ends_with_word(table.name.name, *_ACCOUNT_TABLES)
    if not (is_account_email or ends_with_word(_normalize_name(previous.name), *_LOGIN_TERMS)):
        return False
    return all(classify_name(table, other) is not NameClass.SECRET for other in table.columns)


def is_lookup_label(table: Table, column: Column) -> bool:
    """Return whether `column` is the label of a lookup table, where each value occurs once.

    Examples are `alignment(id, alignment)` and `superpower(id, power_name)`.
    """
    words = split_identifier(column.name)
    entity = "".join(words[:-1] if words[-1:] == ["name"] else words)
    table_name = "".join(split_identifier(table.name.name))
    return len(table.columns) == 2 and len(entity) > 2 and table_name.endswith((entity, f"{entity}s"))


def is_person_table(table: Table) -> bool:
    """Return whether the name or the columns of `table` suggest that each row is a person."""
    if _classify_named_entity(_normalize_name(table.name.name)) is NameClass.PERSONAL:
        return True
    return any(has_word(column.name, "first name", "last name", "surname", "email") for column in table.columns)


def _classify_named_entity(entity: str) -> NameClass:
    """`entity` is `customer` for both `customer_name` and `customer.name`."""
    if ends_with_word(entity, *_ATTRIBUTE_TERMS, *_NON_PERSON_ENTITIES) or _ATTRIBUTE_SUFFIX.search(entity):
        return NameClass.CATEGORY
    return (
        NameClass.PERSONAL
        if has_word(entity, *_PERSON_TERMS) or _PERSON_SUBSTRING.search(entity)
        else NameClass.UNKNOWN
    )


def _is_identifier(table: Table, column: Column, name: str) -> bool:
    if column.category in NUMERIC_CATEGORIES and any(column.name in key.columns for key in table.foreign_keys):
        return True
    if not ends_with_word(name, "id", "uuid", "guid") or has_word(name, *_PERSONAL_IDS):
        return False
    return column.category in NUMERIC_CATEGORIES or not has_word(name, *_SECRET_TEXT_TERMS)


def _normalize_name(name: str) -> str:
    """`Contraseña_2` becomes `contrasena`."""
    text = " ".join(word for word in split_identifier(name) if not word.isdigit())
    return unicodedata.normalize("NFC", remove_accents(text))
