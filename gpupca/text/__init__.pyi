from .classifier import TextClassifier as TextClassifier
from .comparison import compare as compare
from .corpus import corpus_paths as corpus_paths
from .corpus import read_corpus as read_corpus
from .evaluation import evaluate as evaluate
