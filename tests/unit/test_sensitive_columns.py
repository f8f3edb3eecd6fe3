"""Sensitivity classification, which decides the values that `schema`, `profile` and hints may show."""

import pytest

from dbmcp.analysis.column_semantics.sensitivity import classify_sensitivity
from dbmcp.model.catalog import Column, Table, TableName
from dbmcp.model.rows import TypeCategory
from dbmcp.model.semantics import Sensitivity


def classify_case(case, is_mostly_unique=False):
    """Classify `case`, which has the format `table.column[:TYPE_CATEGORY][=value|value]`."""
    name, _, values = case.partition("=")
    path, _, category = name.partition(":")
    table_name, column_name = path.split(".")
    column = Column(column_name, category.lower() or "text", TypeCategory[category or "TEXT"])
    table = Table(TableName("", "", table_name), columns=[column])
    return classify_sensitivity(table, column, values.split("|") if values else [], is_mostly_unique)


@pytest.mark.parametrize(
    "case",
    [
        *"t.passwordHash t.pswd t.userpassword t.apiToken t.wachtwoord t.Contraseña t.hasło t.mot_de_passe".split(),
        *"t.пароль t.κωδικός t.비밀번호 t.登录密码 t.pin:INTEGER t.session_id t.reset_code t.pswd=0000|1234".split(),
        *"t.userpass t.loginpw t.authtoken t.clientsecret t.pwhash".split(),
        "t.v=sk_live_51Hxx0000",
        "t.status=active|$2b$12$abcdefghijk",
        "t.x=5f4dcc3b5aa765d61d8327deb882cf99",
        "t.x=qXzLmPwRtYvBnKdSfGhJ",
        "t.x=postgres://app:pw@db/app",
        't.meta:JSON={"password": "x"}',
    ],
)
def test_credentials_are_secret(case):
    assert classify_case(case) is Sensitivity.SECRET


@pytest.mark.parametrize(
    "case",
    [
        *"customer.name t.FirstName t.customerName t.ip t.手机号 客户.名称 settings.value t.served_by t.key".split(),
        *"t.contact_info t.hiv_status t.Vorname t.nombre t.prénom t.фамилия t.therapist t.tax_id t.born:DATE".split(),
        *"t.midwife t.hygienist t.dietitian t.photographer t.specialist".split(),
        "t.x=hunter2",
        "t.x=dragon|sunshine|tiger",
        "t.code=Xk9#mP2q|Zr4!nB7w",
        "t.x=j.okonkwo|k.lindqvist",
        "customer.b_date:DATE=1961-04-02",
        "t.x=Tr0ub4dor&3|zonnetje",
        "t.x=letmein",
        "t.x=123456",
        "t.x=Sommer2023|Winter2024",
        "t.x=ann@example.com",
        "t.x=+47 123 45 678",
        "t.x=10.0.0.1",
        "t.x=123-45-6789",
        "t.x:INTEGER=4111111111111111",
        "t.x=Ann|Bob",
        "t.x=jsmith|root",
        "t.x=Dr. Okonkwo",
        "t.x=Thandiwe Mbeki|Siobhan O'Rourke|Aarav Mehta",
        "t.x=Иван Петров|Мария Иванова",
        "t.x=张伟|王芳",
        "t.source=Jane Smith|John Miller",
        "t.provider=Thandiwe Mbeki|Dr. Rao|Ann Okonkwo",
        "patients.x:DATE=1961-04-02|2011-01-01",
    ],
)
def test_personal_data_and_possible_passwords_are_private(case):
    assert classify_case(case) is Sensitivity.PRIVATE


@pytest.mark.parametrize(
    "case",
    [
        *"category.name country.name t.shipping t.product_name t.客户类型 t.user_type user_roles.name".split(),
        *"t.raceId:INTEGER t.address_id:INTEGER t.input_tokens:INTEGER t.created_by:INTEGER t.race_name".split(),
        *"t.automobile t.secretary_office t.microphone t.email_status t.token_type t.last_login:TIMESTAMP".split(),
        "t.has_password=Y|N",
        "t.customer_id=5f4dcc3b5aa765d61d8327deb882cf99",
        "t.country=United Kingdom|Costa Rica|Sri Lanka",
        "t.city=Santa Clara|San Diego|Austin",
        "t.model=iphone15|pixel8",
        "t.provider=Stripe|Google Pay",
        "t.x=Rock|Science Fiction|Hip Hop",
        "t.x=Standard Class|Same Day|Home Office",
        "t.x=PG-13|NC-17|R",
        "t.x=level1|level2",
        "t.x=us-east-1|eu-west-2",
        "t.x=PaymentIntentCreated|InvoicePaymentFailed",
        "t.x=2024-01-01 10:00:00+01|2024-03-01T09:00:00.123Z",
        "t.x=37.7749295|-122.4194155",
        "t.x=高级|普通",
        "employees.hire_date:DATE=1985-01-01",
        "customer.purchase_date:DATE=1999-01-01|2018-01-01",
        *"t.playlist t.median t.compass t.bypass t.income_bracket t.color=#ff00aa|#00ff11".split(),
        "t.location=San Francisco|Los Angeles|Palm Springs",
        "t.x=Some College|Bachelors Degree",
        "t.x=monkey|lion|zebra",
        "films.x:DATE=1961-04-02",
    ],
)
def test_categories_identifiers_and_measures_are_public(case):
    assert classify_case(case) is Sensitivity.PUBLIC


def test_mostly_unique_text_is_private_unless_column_name_is_harmless():
    assert classify_case("t.x=zonnetje|maantje", is_mostly_unique=True) is Sensitivity.PRIVATE
    assert classify_case("t.x=zonnetje|maantje") is Sensitivity.PUBLIC
    assert classify_case("t.title=Alien|Zulu", is_mostly_unique=True) is Sensitivity.PUBLIC
    assert classify_case("t.x=12|99.5", is_mostly_unique=True) is Sensitivity.PUBLIC
