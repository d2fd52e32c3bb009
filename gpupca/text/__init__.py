"""Text classification with PCA-CFEA, in English and Chinese.

classifier = gpupca.text.TextClassifier(n_features=300).fit(texts, labels)
classifier.predict(["a new document"])
"""

import lazy_loader

# Names load on first use, so that `gpupca text --help` does not wait for scikit-learn.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
