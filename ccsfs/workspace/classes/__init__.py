"""The three classes of file: guarded, derived and untouched."""

from ccsfs.workspace.classes.by_content import is_database, is_product
from ccsfs.workspace.classes.by_name import is_database_name, is_note_or_setting, is_remade, is_side_file
from ccsfs.workspace.classes.classification import Classification
from ccsfs.workspace.classes.classifier import Classifier

__all__ = [
    "Classification",
    "Classifier",
    "is_database",
    "is_database_name",
    "is_note_or_setting",
    "is_product",
    "is_remade",
    "is_side_file",
]
