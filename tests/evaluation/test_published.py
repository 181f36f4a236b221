import pytest

from pubdef.report.published import published
from pubdef_core.errors import PubDefError


def values(table, dataset):
    return published(table, dataset).set_index(["row", "column"])["value"]


@pytest.mark.parametrize(
    ("table", "dataset", "row", "column", "value"),
    [
        ("table-1", "imagenet", "pubdef", "worst", 63.0),
        ("table-2", "imagenet", "unseen-seen", "worst", 68.6),
        ("table-3", "cifar10", "pubdef-noise-0.02", "square-1000", 79.8),
        ("table-9", "cifar10", "without-l2", "worst", 60.1),
        ("table-10", "cifar100", "top-2", "worst", 51.9),
        ("table-13", "imagenet", "undefended", "geoda", 0.1186),
        ("game", "cifar10", "equilibrium", "worst", 73.0),
        ("ensembles", "cifar10", "ensemble", "worst", 91.7),
        ("copies", "cifar10", "copies-1", "change", -0.5),
        ("figure-5", "cifar10", "l2", "linf", 0.17),
        ("zhou-table-2", "gtsrb", "random-weight", "clean", 96.2),
        ("zhou-l2-untargeted", "mnist", "distortion", "confidence-0", 1.191),
    ],
)
def test_quotes_the_papers(table, dataset, row, column, value):
    assert values(table, dataset)[row, column] == value


@pytest.mark.parametrize(
    ("first", "second", "dataset", "shared"),
    [
        ("table-1", "table-11", "cifar10", 8),
        ("table-1", "table-8", "cifar100", 4),
        ("table-3", "table-12", "cifar10", 6),
    ],
)
def test_tables_agree_where_they_overlap(first, second, dataset, shared):
    assert list((values(first, dataset) - values(second, dataset)).dropna()) == [0] * shared


@pytest.mark.parametrize("dataset", ["cifar10", "mnist", "gtsrb"])
@pytest.mark.parametrize("goal", ["targeted", "untargeted"])
def test_zhous_tables_are_whole(dataset, goal):
    for norm, cells in (("l2", 16 * 4), ("linf", 10 * 3)):
        table = published(f"zhou-{norm}-{goal}", dataset)
        assert len(table.dropna()) == cells
        assert table.query("row == 'baseline'")["value"].between(80, 100).all()


def test_deviations_are_in_percent_too():
    table = published("zhou-l2-targeted", "mnist").set_index(["row", "column"])
    assert list(table.loc["ensemble-10", "confidence-0"]) == [99.1, 0.2]
    assert published("table-1", "cifar10")["deviation"].isna().all()


def test_another_data_set_is_empty_and_an_unknown_table_is_refused():
    table = published("table-1", "fashion-mnist")
    assert table.empty and list(table.columns) == ["row", "column", "value", "deviation"]
    with pytest.raises(PubDefError, match="Did you mean 'game'"):
        published("games", "cifar10")
