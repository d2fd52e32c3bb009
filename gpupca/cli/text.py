"""`gpupca text`: train a text classifier, use it, and see how well it does."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

import gpupca.text
from gpupca.cli.display import echo, note, print_json, print_table
from gpupca.cli.options import (
    Decorator,
    Fitting,
    Reading,
    fit_options,
    json_option,
    output_option,
    read_options,
    together,
)
from gpupca.outputs import DECIMALS, TABLE_FORMATS, Table, check_output, write_tables
from gpupca.storage.atomic import check_target
from gpupca.text.settings import METHODS, WEIGHTINGS, Settings

if TYPE_CHECKING:
    from gpupca.text.corpus import Corpus

_SHOWN_COMPONENTS = 10
_SHOWN_TERMS = 8
_WIDEST_MATRIX = 30
_SHARE = ".4f"


def _conditions(context: Any, parameter: Any, items: Sequence[str]) -> dict[str, list[str]]:
    conditions: dict[str, list[str]] = {}
    for item in items:
        column, equals, value = item.partition("=")
        if not (column and equals):
            raise click.BadParameter(f"{item!r} is not COLUMN=VALUE, such as split=train.")
        conditions.setdefault(column, []).append(value)
    return conditions


def _filter_option(flag: str, description: str) -> Decorator:
    return click.option(
        flag, metavar="COLUMN=VALUE", multiple=True, callback=_conditions, help=description
    )


_model_argument = click.argument("model")
_corpus_options = together(
    click.argument("corpus", nargs=-1, required=True),
    click.option(
        "--text-column",
        metavar="NAME",
        multiple=True,
        default=["text"],
        help="The column or field with the documents. Repeat it to join several.",
    ),
    _filter_option("--where", "Use only these documents, such as split=train. May be repeated."),
    read_options(only=["key", "sep", "encoding", "skip_rows"]),
)
_label_option = click.option(
    "--label-column", metavar="NAME", default="label", help="The column or field with the classes."
)
_training_options = together(
    click.option(
        "-k",
        "--n-features",
        type=click.IntRange(1),
        default=Settings.n_features,
        help="The features that the SVM is given.",
    ),
    click.option(
        "--weighting",
        type=click.Choice(WEIGHTINGS),
        default=Settings.weighting,
        help="TF-IDF, or the improved document frequency, which is much less accurate.",
    ),
    click.option(
        "--max-terms",
        type=click.IntRange(1),
        default=Settings.max_terms,
        help="The size of the vocabulary.",
    ),
    click.option(
        "-C",
        "C",
        type=click.FloatRange(0, min_open=True),
        default=Settings.C,
        help="The SVM's cost of errors.",
    ),
    fit_options(only=["device", "memory", "random_state"]),
)


@click.group(context_settings={"show_default": True})
def command() -> None:
    """Train and use a text classifier, for English and Chinese.

    A CORPUS is a JSON Lines, CSV or Excel file with a column of documents and one of labels, or a
    folder that has a folder of text files for each class.
    """


@command.command()
@_corpus_options
@_label_option
@output_option("Save the classifier here.", required=True)
@click.option(
    "--method",
    type=click.Choice(list(METHODS)),
    default=Settings.method,
    help="How features are chosen. The compare command tries each.",
)
@_training_options
@json_option
def train(
    corpus: tuple[str, ...],
    text_column: tuple[str, ...],
    label_column: str,
    where: dict[str, list[str]],
    reading: Reading,
    fitting: Fitting,
    output: str,
    as_json: bool,
    **settings: Any,
) -> None:
    """Learn the classes of labelled documents."""
    check_target(output, gpupca.text.corpus_paths(corpus))
    documents = _read(corpus, text_column, label_column, where, reading)
    classifier = gpupca.text.TextClassifier(**settings, **fitting.keywords())
    classifier.fit(documents.texts, documents.labels).save(output)
    sizes = Counter(documents.labels)
    classes = classifier.class_terms(_SHOWN_TERMS)
    components = classifier.component_terms(_SHOWN_TERMS)
    if as_json:
        return print_json(
            {
                "documents": {label: sizes[label] for label in classes},
                "n_terms": len(classifier.terms_),
                "n_features": classifier.n_features_,
                "class_terms": {name: dict(terms) for name, terms in classes.items()},
                "component_terms": {name: dict(terms) for name, terms in components.items()},
            }
        )
    echo(
        f"{METHODS[classifier.method]}: {classifier.n_features_:,} features from "
        f"{len(classifier.terms_):,} terms and {sizes.total():,} documents. Saved as {output}"
    )
    echo()
    print_table(
        {
            "class": list(classes),
            "documents": [sizes[label] for label in classes],
            "leading terms": [_listed(terms) for terms in classes.values()],
        }
    )
    if best := list(components)[:_SHOWN_COMPONENTS]:
        echo()
        print_table(
            {"best components": best, "leading terms": [_listed(components[name]) for name in best]}
        )
    return None


@command.command()
@_model_argument
@_corpus_options
@click.option(
    "--keep",
    "--id",
    metavar="NAME",
    multiple=True,
    help="A column to copy to the result. May be repeated. Default: one named id or file.",
)
@output_option("Write the predictions to this CSV, Excel or Parquet file.")
@json_option
def predict(
    model: str,
    corpus: tuple[str, ...],
    text_column: tuple[str, ...],
    where: dict[str, list[str]],
    reading: Reading,
    keep: tuple[str, ...],
    output: str | None,
    as_json: bool,
) -> None:
    """Give each document its class, and its lead over the runner-up."""
    _check(output, corpus, model)
    classifier = gpupca.text.TextClassifier.load(model)
    documents = _read(corpus, text_column, None, where, reading, keep or None)
    predicted, margins = classifier.predict_with_margin(documents.texts)
    own = {"document": documents.numbers, "predicted": predicted.tolist(), "margin": margins}
    kept = {
        f"{name} (input)" if name in own else name: cells for name, cells in documents.kept.items()
    }
    table = {"document": documents.numbers, **kept, **own}
    if output is not None:
        write_tables(output, {"Predictions": table})
    if as_json:
        print_json(table)
    elif output is None:
        print_table(table, formats={"margin": "0.000"}, most_rows=None)
    else:
        names, sizes = zip(*Counter(predicted.tolist()).most_common(), strict=True)
        print_table({"predicted": names, "documents": sizes})


@command.command()
@_model_argument
@_corpus_options
@_label_option
@output_option("Write the tables to this CSV or Excel file.")
@json_option
def evaluate(
    model: str,
    corpus: tuple[str, ...],
    text_column: tuple[str, ...],
    label_column: str,
    where: dict[str, list[str]],
    reading: Reading,
    output: str | None,
    as_json: bool,
) -> None:
    """Measure a classifier on labelled documents that it has not seen."""
    _check(output, corpus, model)
    classifier = gpupca.text.TextClassifier.load(model)
    documents = _read(corpus, text_column, label_column, where, reading)
    result = gpupca.text.evaluate(classifier, documents.texts, documents.labels)
    names = list(map(str, result.classes))
    shares = {"precision": result.precision, "recall": result.recall, "f1": result.f1}
    classes = {"class": names, **shares, "documents": result.support}
    corner = "true \\ predicted"
    if output is not None:
        overall = {"accuracy": [result.accuracy], "documents": [len(documents.texts)]}
        matrix = Table([corner, *names], [names, *result.confusion.T])
        write_tables(output, {"Classes": classes, "Confusion": matrix, "Overall": overall})
    if as_json:
        return print_json({"accuracy": result.accuracy, **classes, "confusion": result.confusion})
    echo(
        f"Accuracy {result.accuracy:{_SHARE}}: {result.confusion.trace():,} of "
        f"{len(documents.texts):,} documents"
    )
    echo()
    print_table(classes, formats=dict.fromkeys(shares, DECIMALS), most_rows=None)
    if len(names) > _WIDEST_MATRIX:
        return note("The confusion matrix is too wide to print. Write it to a file with -o.")
    echo()
    return print_table({corner: names, **dict(zip(names, result.confusion.T, strict=True))})


@command.command()
@_corpus_options
@_label_option
@click.option("--test", metavar="CORPUS", multiple=True, help="The documents to test on.")
@_filter_option("--test-where", "Test on these documents, such as split=test.")
@_training_options
@output_option("Write the table to this CSV or Excel file.")
@json_option
def compare(
    corpus: tuple[str, ...],
    text_column: tuple[str, ...],
    label_column: str,
    where: dict[str, list[str]],
    test: tuple[str, ...],
    test_where: dict[str, list[str]],
    reading: Reading,
    fitting: Fitting,
    output: str | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Train by every method, and print its accuracy and time.

    With neither --test nor --test-where, a quarter of each class is set aside for testing.
    """
    _check(output, (*corpus, *test))
    keywords = settings | fitting.keywords()
    training = _read(corpus, text_column, label_column, where, reading)
    if test or test_where:
        testing = _read(test or corpus, text_column, label_column, test_where, reading)
    else:
        testing = training.quarter(keywords["random_state"])
    if not test or gpupca.text.corpus_paths(test) == gpupca.text.corpus_paths(corpus):
        training = training.without(testing)
    outcomes = gpupca.text.compare(
        training.texts, training.labels, testing.texts, testing.labels, **keywords
    )
    methods, features, accuracies, seconds = zip(*outcomes, strict=True)
    table = {"method": methods, "features": features, "accuracy": accuracies, "seconds": seconds}
    if output is not None:
        write_tables(output, {"Comparison": table})
    if as_json:
        return print_json({"n_train": len(training.texts), "n_test": len(testing.texts), **table})
    return print_table(
        table | {"method": [METHODS[method] for method in methods]},
        title=f"Trained on {len(training.texts):,} documents, tested on {len(testing.texts):,}. "
        "Times are of training, segmentation aside.",
        formats={"accuracy": DECIMALS, "seconds": "0.00"},
    )


def _check(output: str | None, corpus: Sequence[str], *others: str) -> None:
    if output is not None:
        check_output(output, [*gpupca.text.corpus_paths(corpus), *others], TABLE_FORMATS)


def _read(
    corpus: Sequence[str],
    text_column: Sequence[str],
    label_column: str | None,
    where: dict[str, list[str]],
    reading: Reading,
    keep: Sequence[str] | None = (),
) -> "Corpus":
    documents = gpupca.text.read_corpus(
        corpus,
        text_column=text_column,
        label_column=label_column,
        where=where,
        keep=keep,
        **reading.given,
    )
    note(*documents.notes)
    return documents


def _listed(terms: Sequence[tuple[str, float]]) -> str:
    return " ".join("-" * (weight < 0) + term for term, weight in terms)
