"""Adult (Becker and Kohavi, 1996), as published or as people have saved it since."""

from fedtf.errors import FedtfError
from fedtf.pipelines.columns import lookup
from fedtf.pipelines.sources.base import Part
from fedtf.pipelines.sources.dialect import read_head
from fedtf.pipelines.sources.files import SourceFile
from fedtf.pipelines.sources.table import Cell, Table
from fedtf.pipelines.sources.text import TextFile

# Each column's categories, in the order of adult.names.
_COLUMNS = {
    "age": "",
    "workclass": (
        "Private Self-emp-not-inc Self-emp-inc Federal-gov Local-gov State-gov Without-pay "
        "Never-worked"
    ),
    "fnlwgt": "",
    "education": (
        "Bachelors Some-college 11th HS-grad Prof-school Assoc-acdm Assoc-voc 9th 7th-8th "
        "12th Masters 1st-4th 10th Doctorate 5th-6th Preschool"
    ),
    "education-num": "",
    "marital-status": (
        "Married-civ-spouse Divorced Never-married Separated Widowed Married-spouse-absent "
        "Married-AF-spouse"
    ),
    "occupation": (
        "Tech-support Craft-repair Other-service Sales Exec-managerial Prof-specialty "
        "Handlers-cleaners Machine-op-inspct Adm-clerical Farming-fishing Transport-moving "
        "Priv-house-serv Protective-serv Armed-Forces"
    ),
    "relationship": "Wife Own-child Husband Not-in-family Other-relative Unmarried",
    "race": "White Asian-Pac-Islander Amer-Indian-Eskimo Other Black",
    "sex": "Female Male",
    "capital-gain": "",
    "capital-loss": "",
    "hours-per-week": "",
    "native-country": (
        "United-States Cambodia England Puerto-Rico Canada Germany Outlying-US(Guam-USVI-etc) "
        "India Japan Greece South China Cuba Iran Honduras Philippines Italy Poland Jamaica "
        "Vietnam Mexico Portugal Ireland France Dominican-Republic Laos Ecuador Taiwan Haiti "
        "Columbia Hungary Guatemala Nicaragua Scotland Thailand Yugoslavia El-Salvador "
        "Trinadad&Tobago Peru Hong Holand-Netherlands"
    ),
}
_CHOICES = {name: tuple(words.split()) for name, words in _COLUMNS.items()}
_INCOMES = ("<=50K", ">50K")

SCHEMA = {
    "shape": (len(_COLUMNS),),
    "dtype": "int64",
    "class_names": _INCOMES,
    "column_names": tuple(_CHOICES),
    "categories": tuple(_CHOICES.values()),
}


def part(split: str, file: SourceFile) -> Part:
    text = TextFile.open(file)
    head = read_head(text, label="-1")
    wanted = {**_CHOICES, "income": _INCOMES}
    sample = list(head.sample(text))
    used = [at for at in range(head.width) if not sample or any(row[at] for row in sample)]
    if len(used) not in (len(wanted), len(wanted) + 1) and head.width != len(wanted):
        raise FedtfError(
            f"{file}, line {head.skip_lines + 1}: expected {len(wanted)} fields, found "
            f"{head.width}. Is this Adult? Convert other tables as csv."
        )
    # A column more than Adult has is an index, on the left.
    free = list(range(head.width)) if head.width == len(wanted) else used[-len(wanted) :]
    header = head.header or []
    shift = len(header) == len(wanted) and free[0]
    found = {name: lookup(name, header) for name in wanted}
    named = {name: at + shift for name, at in found.items() if at is not None}
    if header and free[0] == 0 and header[0] in ("", "Unnamed: 0"):
        absent = ", ".join(name for name in wanted if name not in named)
        raise FedtfError(f"{file} has an index, and lacks one of {absent}. Convert it as csv.")
    # Copies rename some columns (gender, class), so those take the places left, in order.
    left = iter(at for at in free if at not in named.values())
    *features, label = (
        Cell(named[name] if name in named else next(left), name, bool(choices), choices)
        for name, choices in wanted.items()
    )
    table = Table(
        dialect=head.dialect, width=head.width, features=tuple(features), label=label, keys={}
    )
    return text.part(split, table, head.skip_lines)
