"""Which columns are quantities, and which only look like them, from any source."""

from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kmeans
from kmeans import read

N = 300
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"spend": RNG.normal(50, 9, N).round(2), "visits": RNG.poisson(6, N)})
DAYS = pd.Series(pd.Timestamp("2021-01-01") + pd.to_timedelta(RNG.integers(0, 900, N), "D"))
SINCE_1970 = (DAYS - pd.Timestamp(0)).dt.days.to_numpy()
DRAWN = RNG.choice(10**6, N, replace=False)


def saved(frame, suffix):
    path = f"table.{suffix}"
    getattr(frame, f"to_{suffix}")(path, index=False)
    return path


FORMS = {
    "pandas": lambda frame: frame,
    "dask": lambda frame: dd.from_pandas(frame, 3),
    "polars": pl.from_pandas,
    "csv": lambda frame: saved(frame, "csv"),
    "parquet": lambda frame: saved(frame, "parquet"),
}


@pytest.fixture(params=FORMS)
def form(request):
    return FORMS[request.param]


def rows_of(source, **options):
    return np.asarray(read(source, **options).array.compute(), float)


IDS = {
    "customer_id": np.arange(N) + 1001,
    "ID#": DRAWN,
    "ship_to_id": DRAWN % 5,
    "storeID": DRAWN % 7,
    "id_cliente": DRAWN.astype(float),
    "Kundennummer": DRAWN,
    "Customer No.": DRAWN.astype(str),
    "kunde": RNG.permutation(N) + 5000,
    "rest": np.sort(RNG.choice(2 * N, N, replace=False)),
    "Telefon": DRAWN % 50 + 5_550_000,
    "num_client": DRAWN,
    "card": DRAWN + 4 * 10**15,
    "plz": DRAWN % 20 + 10115,
    "branch": [f"{value % 90:04}" for value in DRAWN],
    "ticket": [f"T-{value}" for value in DRAWN],
}
QUANTITIES = {
    "amount_paid": DRAWN,
    "price_index": DRAWN,
    "data_mb": DRAWN % 9000 + 40_000,
    "has_phone": DRAWN % 2,
    "minutes_on_phone": DRAWN % 300,
    "key": DRAWN % 12,
    "acid": DRAWN / 7,
    "uv_index": DRAWN % 11,
    "number_of_ids": DRAWN,
    "reynolds_number": RNG.permutation(np.unique(RNG.lognormal(15, 1, 2 * N).astype(int)))[:N],
    "income": DRAWN,
    "built": np.arange(N) + 1800,
    "metres": np.arange(N) * 5,
    "revenue": DRAWN + 20_200_000,
    "sales_to_date": DRAWN % 9000 + 40_000,
    "wait_time": DRAWN % 9000 + 40_000,
    "market_cap": DRAWN + 1_600_000_000,
    "hour": [f"{value % 24:02}" for value in DRAWN],
}
DATES = {
    "typed": DAYS,
    "plain": DAYS.dt.date,
    "iso": DAYS.dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
    "german": DAYS.dt.strftime("%d.%m.%Y"),
    "american": DAYS.dt.strftime("%m/%d/%Y"),
    "spelled": DAYS.dt.strftime("%d %b %Y"),
    "letzter_kauf": DAYS.dt.strftime("%Y%m%d").astype(int),
    "last_date": DAYS.dt.strftime("%Y%m%d").astype(float),
    "stamp": DAYS.dt.strftime("%Y%m%d%H%M%S").astype(int),
    "created_at": SINCE_1970 * 86_400,
    "ts_millis": SINCE_1970 * 86_400_000,
    "Kaufdatum": SINCE_1970 + 25_569,
}


def test_ids_are_left_out_and_carried_to_the_labels(form):
    source = form(TABLE.assign(**IDS))
    model = kmeans.fit(source, 2, effort=0)
    assert model.columns == ("spend", "visits")
    assert list(model.assign(source).columns) == ["row", *IDS, "cluster", "distance"]
    assert list(model.assign(TABLE).columns) == ["row", "cluster", "distance"]
    assert list(model.assign(read(source, keep="plz")).columns)[1:-2] == ["plz"]
    assert_array_equal(rows_of(source, columns="ID#")[:, 0], DRAWN)


def test_quantities_that_resemble_ids_or_dates_stay(form):
    assert read(form(pd.DataFrame(QUANTITIES))).columns == tuple(QUANTITIES)


def test_ids_are_told_by_their_values_under_any_name(form):
    rng = np.random.default_rng(1)
    ids = {
        "ügyfél": DRAWN + 10**6,
        "asiakas": rng.integers(10_000, 100_000, N),
        "客": rng.integers(2**31, size=N),
        "Идентификатор": DRAWN % 9,
        "id_tienda": DRAWN % 5 + 1,
        "id_status": DRAWN % 4,
        "age_group_id": DRAWN % 4,
    }
    quantities = {
        "id_checks": DRAWN % 4,
        "id_mismatch": rng.poisson(1.5, N),
        "id_verified": DRAWN % 2,
        "customer_age": np.arange(N),
        "edad": rng.permutation(N),
        "tenure_months": np.arange(N) + 1,
        "x1": DRAWN,
        "bell": rng.normal(5e6, 1e6, N).astype(int),
        "groups": (rng.normal(DRAWN % 3 + 2, 0.2) * 1e6).astype(int),
        "rounded": DRAWN * 100,
    }
    assert read(form(pd.DataFrame(ids | quantities))).columns == tuple(quantities)
    assert read(form(TABLE[:40].assign(ikä=np.arange(18, 58)))).columns[-1] == "ikä"


def test_dates_are_left_out_and_are_days_if_named(form):
    source = form(TABLE.assign(**DATES))
    points = read(source)
    assert points.columns == ("spend", "visits")
    assert f"{', '.join(map(repr, DATES))} (dates)" in points.summary
    assert_array_equal(rows_of(source, columns=list(DATES)).T, [SINCE_1970] * len(DATES))


def test_a_model_reads_dates_in_any_other_form():
    model = kmeans.fit(read(pd.DataFrame({"day": DATES["american"]}), columns="day"), 3)
    labels = model.predict(SINCE_1970[:, None])
    for name in "typed", "iso", "letzter_kauf", "american":
        assert_array_equal(model.predict(pd.DataFrame({"day": DATES[name]})), labels)
    assert model.predict({"day": int(DATES["letzter_kauf"][0])}) == labels[0]
    with pytest.raises(ValueError, match=r"'soon' at row 0, column 'day', is not a date"):
        model.predict({"day": "soon"})


def test_dates_whose_order_is_open_are_refused():
    with pytest.raises(ValueError, match="day or the month"):
        read(pd.DataFrame({"day": ["01/02/2021", "03/04/2021"]}), columns="day")


def test_booleans_are_zero_and_one(form):
    flags = DRAWN % 2 == 1
    words = {f"{no}/{yes}": np.where(flags, yes, no) for no, yes in [("No", "Yes"), ("f", "t")]}
    rows = rows_of(form(TABLE.assign(flag=flags, **words)))
    assert_array_equal(rows[:, 2:].T, [flags] * 3)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["$1,250.50", "-$3.00", "$ 7", ""], [1250.5, -3, 7, np.nan]),
        (["$1,250", "$300", "$4,000", "$5"], [1250, 300, 4000, 5]),
        (["($3,013.00)", "$2.50", "", "$5"], [-3013, 2.5, np.nan, 5]),
        (["12.5%", "7 %", "-0.1%", "100%"], [0.125, 0.07, -0.001, 1]),
        (["1.250,50 €", "3,25 €", "-7 €", "1 €"], [1250.5, 3.25, -7, 1]),
        (["CHF 1'250.50", "CHF 3", "CHF 4", "CHF 5"], [1250.5, 3, 4, 5]),
        (["1.5", "2.5", "1e3", "4"], [1.5, 2.5, 1000, 4]),
    ],
)
def test_amounts_and_numerals_are_numbers(form, cells, values):
    frame = pd.DataFrame({"a": [2, 9, 4, 4], "b": cells})
    assert_array_equal(rows_of(form(frame))[:, 1], values)


def test_mixed_currencies_are_refused(form):
    with pytest.raises(ValueError, match=r"'b' .* mixes '\$', '€'"):
        read(form(pd.DataFrame({"a": [2, 9, 4], "b": ["$1", "€2", "$3"]})))


@pytest.mark.parametrize("label", ["Total", "Gesamtsumme", "Yhteensä", ""])
@pytest.mark.parametrize("first", [IDS["customer_id"], IDS["ticket"]], ids=["numbers", "text"])
def test_a_last_row_of_totals_is_left_out(label, first, monkeypatch):
    monkeypatch.setattr("kmeans.reading.chunks.CHUNK_BYTES", 4000)
    text = TABLE.set_axis(pd.Index(first, name="who")).to_csv()
    Path("t.csv").write_text(f"{text}{label},{TABLE['spend'].sum():.2f},{TABLE['visits'].sum()}\n")
    assert "row of totals" in read("t.csv").summary
    assert_allclose(rows_of("t.csv"), TABLE)


def test_a_row_that_is_only_called_total_stays():
    Path("t.csv").write_text("firm,x\nShell,1\nEni,2\nTotal,7\n")
    assert rows_of("t.csv").tolist() == [[1], [2], [7]]


def test_a_frames_row_of_totals_is_refused():
    frame = TABLE.astype(float)
    frame.loc["All"] = frame.sum()
    with pytest.raises(ValueError, match=r"index 'All'\) of the DataFrame holds the totals"):
        read(frame)
    assert len(rows_of(frame, columns=list(frame))) == N + 1


def as_lines(frame):
    frame.to_json("table.jsonl", orient="records", lines=True)
    return "table.jsonl"


def as_shards(frame):
    for key, rows in ("a", TABLE.assign(who="x")), ("b", frame):
        Path(f"t/key={key}").mkdir(parents=True, exist_ok=True)
        rows.to_parquet(f"t/key={key}/part.parquet", row_group_size=700)
    return "t"


TYPED = {name: FORMS[name] for name in FORMS if name != "csv"} | {
    "arrow": pa.Table.from_pandas,
    "feather": lambda frame: frame.to_feather("t.feather") or "t.feather",
    "lines": as_lines,
    "records": lambda frame: frame.to_dict("records"),
    "shards": as_shards,
}


@pytest.mark.parametrize("form", TYPED.values(), ids=TYPED)
@pytest.mark.parametrize(("label", "copies"), [("Total", 1), (None, 5)])
def test_totals_in_typed_tables_are_refused(form, label, copies):
    frame = pd.concat([TABLE.assign(who="x")] * copies, ignore_index=True)
    n, sums = len(frame), frame[["spend", "visits"]].sum()
    frame.loc[n] = [sums["spend"], int(sums["visits"]), label]
    with pytest.raises(ValueError, match=f"The last row {n} .* holds the totals"):
        read(form(frame))
    frame.loc[n] = [3 * sums["spend"], 7, label]
    assert rows_of(form(frame))[-1, 1] == 7


@pytest.mark.parametrize("name", ["pandas", "dask", "polars", "parquet", "lines"])
def test_levels_that_are_spelt_like_missing_cells(name):
    frame = pd.DataFrame({"x": 0.5, "region": ["NA", "EU", None, "None"]})
    model = kmeans.fit(read(TYPED[name](frame), categorical="region"), 4)
    assert model.columns[1:] == ("region=(missing)", "region=EU", "region=NA", "region=None")
    text = saved(frame, "csv")
    assert_array_equal(np.asarray(model.predict(text)), model.predict(frame))
    of_text = kmeans.fit(read(text, categorical="region"), 2)
    assert_array_equal(np.asarray(of_text.predict(text)), of_text.predict(frame))


@pytest.mark.parametrize(("usual", "odd"), [".,", ",."])
def test_the_odd_decimal_mark_is_the_one_blamed(form, usual, odd):
    numerals = [f"{row}{usual}5" for row in range(9)]
    frame = pd.DataFrame({"a": numerals, "b": [f"7{odd}5", *numerals[1:]]})
    with pytest.raises(ValueError, match=f"'7{odd}5' at row 0.*column 'b'"):
        rows_of(form(frame))


def test_columns_of_numerals_are_counted_in_one_pass():
    passes = []

    def scheduler(graph, keys, **options):
        passes.append(keys)
        return dask.get(graph, keys)

    with dask.config.set(scheduler=scheduler):
        assert read(saved(TABLE.astype(str), "parquet")).columns == tuple(TABLE)
    assert len(passes) == 1


def test_a_column_that_the_model_also_uses_is_not_suggested():
    dummies = pd.get_dummies(pd.DataFrame({"region": ["East", "West"] * 5}))
    model = kmeans.fit(dummies, 2)
    with pytest.raises(ValueError, match=r"'region_East', which the model asks for\. It has"):
        model.predict(dummies[["region_West"]])


@pytest.mark.parametrize("kind", ["pandas", "dask", "polars"])
def test_an_estimator_takes_every_column_of_numbers_as_it_is(kind):
    frame = TABLE.assign(customer_id=DRAWN, last_date=DATES["last_date"])
    estimator = kmeans.KMeans(1).fit(FORMS[kind](frame), sample_weight=np.ones(N))
    assert_allclose(estimator.cluster_centers_[0], frame.mean())
    assert estimator.partial_fit(FORMS[kind](frame)).model_.weights.tolist() == [2 * N]


def test_a_model_without_names_takes_every_column_of_numbers():
    frame = pd.DataFrame({"zip": [10115, 80331], "x": [1.5, 2.5], "member": [True, False]})
    model = kmeans.Model.from_centroids([[10115, 1.5], [80331, 2.5]])
    assert model.assign(frame)["distance"].tolist() == [0, 0]


def test_a_model_with_dates_needs_a_header():
    model = kmeans.fit(read(TABLE.assign(day=DAYS), columns=["day", "spend"]), 2)
    Path("t.csv").write_text("20210304,1.5\n20210305,2.5\n")
    with pytest.raises(ValueError, match="no column 'day'"):
        model.predict("t.csv")


def test_a_record_has_the_decimal_mark_of_the_fit():
    kmeans.fit(pd.DataFrame({"x": ["1,250", "2,5", "900"]}), 3).save("model.npz")
    assert kmeans.load("model.npz").assign({"x": "1,250"})["distance"].tolist() == [0]


def test_answers_that_are_not_all_yes_or_no_are_text(form):
    points = read(form(TABLE.assign(vote=np.array(["y", "n", "?"])[DRAWN % 3])))
    assert "could add 'vote'" in points.summary


@pytest.mark.parametrize(
    "lines",
    [
        "{total}{rows}",
        "{rows}{total}Average,50,6\n",
        "{rows}Sub{total}{total}",
        "{rows}{total}CRM,,\n",
    ],
)
def test_totals_elsewhere_are_refused(lines):
    rows = TABLE.set_axis(IDS["ticket"]).to_csv(header=False)
    total = f"total,{TABLE['spend'].sum():.2f},{TABLE['visits'].sum()}\n"
    Path("t.csv").write_text("who,spend,visits\n" + lines.format(rows=rows, total=total))
    with pytest.raises(ValueError, match=r"The totals in row (0|300) .* are no point"):
        read("t.csv")


@pytest.mark.parametrize("order", ["%m%d%Y", "%d%m%Y", "%y%m%d"])
def test_dates_in_another_order_are_left_out(order):
    frame = TABLE.assign(order_date=DAYS.dt.strftime(order).astype(int))
    assert read(frame).columns == ("spend", "visits")
    with pytest.raises(ValueError, match="is not a date like the others"):
        read(frame, columns="order_date")


def test_a_file_and_its_frame_have_the_same_levels():
    Path("t.csv").write_text("x,a,b,c\n1.5,01,1.50,2020-01-01\n7,02,2.25,2020-01-02\n")
    model = kmeans.fit(read("t.csv", categorical=["a", "b", "c"]), 2)
    assert model.assign(pd.read_csv("t.csv", parse_dates=["c"]))["distance"].tolist() == [0, 0]
