"""The nycflights13 data set (CC0): the flights that left New York in 2013, with their weather, planes and airports."""

from importlib.metadata import distribution
from io import BytesIO
from pathlib import Path
from zipfile import ZipFile

import pyarrow as pa
from pyarrow import csv


def read(name: str) -> pa.Table:
    """One of its tables. The column `time_hour` is renamed to `time`."""
    folder = Path(str(distribution("nycflights13").locate_file("nycflights13/data")))
    if name == "flights":
        with ZipFile(folder / "flights.csv.zip") as archive:
            content = archive.read("flights.csv")
    else:
        content = (folder / f"{name}.csv").read_bytes()
    table = csv.read_csv(BytesIO(content), convert_options=csv.ConvertOptions(strings_can_be_null=True))
    return table.rename_columns(["time" if column == "time_hour" else column for column in table.column_names])
