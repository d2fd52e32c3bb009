"""`PCA`: gpupca behind scikit-learn's estimator interface."""

from gpupca.support.extras import needs_extra

with needs_extra("sklearn", "gpupca.PCA"):
    from gpupca.estimator.pca import PCA

__all__ = ["PCA"]
