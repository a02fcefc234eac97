"""What a column's name says of its values. It is evidence, and never the whole case."""

from __future__ import annotations

import re

# Each pattern is matched against a name's words, in lower case and parted by spaces.
_MEASURE = re.compile(
    r"^(n|nb|has|is) |^num (?!(client|customer|commande|facture|compte)$)"
    r"|\b(of|to date|per|since|count|total|sum|mean|avg|anzahl|nombre|cantidad)\b"
    r"|^(x|y|z|t|year|jahr|année|año|age|alter|day|week|month|hour|depth|height|distance)$"
)
_AMOUNT = re.compile(
    r"\b(amount|price|spend|cost|revenue|income|salary|balance|sales|value|qty|quantity|score"
    r"|betrag|umsatz|preis|montant|prix|importe|precio)$"
    r"|(paid|acid|liquid|solid|fluid|lipid|humid|valid|rapid|\b(aid|bid|grid|mid))$"
)
# Unlike those, these words may also be part of an id's name, as in `price_list_no`.
_QUANTITY = re.compile(
    r"\b(age|year|month|week|day|hour|minute|second|time|tenure|duration|dose|weight|height|length"
    r"|width|size|area|volume|temp|temperature|speed|rate|percent|price|cost|income|salary|revenue"
    r"|cap|value|population|view|byte|kg|cm|mm|km|ms|usd|eur)s?\b"
    r"|\b(alter|jahre?|gewicht|einkommen|gehalt|âge|ann[ée]es?|poids|revenu|salaire|edad|años?|peso"
    r"|ingresos?|salario|idade|renda|età|eta|anno|reddito|leeftijd|wiek|возраст|год|доход)\b"
    r"|年齢|年龄|나이|收入"
)
_ID = re.compile(
    r"\b(id|uid|uuid|guid|pk|rowid|identifier|identifiant|identificador|kennung|sku|isbn|ean|ssn)\b"
    r"|\b(identificativo|identyfikator|identifikator|идентификатор|ид|azonosító|tunnus|kimlik)\b"
    r"|(識別子|아이디|معرف)$|(\b(code|código|codigo|zip|zipcode|postcode|plz)|编号|編號|コード)$"
    r"|^(idx|index|level 0|#)$|(user|customer|client|item|product|order|account)id$"
)
_MAYBE_ID = re.compile(
    r"(id|nr|nummer|番号|번호|号)$|#|№"
    r"|\b(no|num|number|n[uú]m[eé]ro|номер|idx|key|row|ref|serial|account|customer|user)$"
    r"|\b(phone|telefon|tel|mobile|client|member|patient|invoice|matricule|mrn|cep)$"
    r"|\b(nro|numer|numara(sı)?|číslo|kod|код|codice|mã|رقم|kunde|klant|kund|cliente|klient)\b"
    r"|^(no|nr|num|n[uú]m[eé]ro|номер|cod|code|código|codigo) "
)
_DATE = re.compile(r"\b(date|dt|dob|fecha|дата)\b|^data($| d[aeio]\b)|(datum|date|日期|日付)$")
_TIME = re.compile(
    r"\b(ts|time|datetime|epoch|unix|created|updated|modified|last|month|period|monat|mois|mes)\b"
    r"| (at|on|am|le)$|stamp|zeit|horodat|время|时间|時刻|日時"
)


def says_measure(name: str) -> bool:
    """Whether it counts or measures, as `number_of_ids`, `sales_to_date` and `year` do."""
    return _says(_MEASURE, name) or _says(_AMOUNT, name)


def hints_at_quantity(name: str) -> bool:
    """Whether it has a word such as `age` or `kg` in it."""
    return _says(_QUANTITY, name)


def may_count_ids(name: str) -> bool:
    """Whether `id` only begins it, as in `id_cliente`, but also in `id_checks`."""
    return _says(re.compile(r"^id (?!(no|nr|num|number|code|key|#)$)"), name)


def is_plural(name: str) -> bool:
    return _says(re.compile(r"[^aiosu]s$"), name)


def says_id(name: str) -> bool:
    """Whether whole numbers under this name are ids or codes, whatever they are."""
    return _says(_ID, name) and not says_measure(name)


def hints_at_id(name: str) -> bool:
    """Whether it may name ids, as `Kundennummer` does, but also `reynolds_number`."""
    return (_says(_ID, name) or _says(_MAYBE_ID, name)) and not says_measure(name)


def says_date(name: str) -> bool:
    return _says(_DATE, name) and not says_measure(name)


def hints_at_time(name: str) -> bool:
    """Whether it may name moments, as `created` does, but also `wait_time`."""
    return says_date(name) or (_says(_TIME, name) and not _says(_AMOUNT, name))


def _says(pattern: re.Pattern[str], name: str) -> bool:
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])|(?=#)|(?<=ID)(?=[^\W_s])", " ", name)
    return bool(pattern.search(" ".join(re.findall(r"[^\W_]+|[#№]", parted.lower()))))
