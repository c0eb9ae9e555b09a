"""The three classes of file: guarded, derived and untouched."""

from ccsfs.classes.classifier import Classifier
from ccsfs.classes.content import is_product
from ccsfs.classes.names import is_remade, is_side_file
from ccsfs.classes.verdicts import Classification

__all__ = ["Classification", "Classifier", "is_product", "is_remade", "is_side_file"]
