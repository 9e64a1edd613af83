"""Draws the README's picture. Run it from the project's root."""

import pandas as pd
from matplotlib.dates import DateFormatter, DayLocator
from matplotlib.figure import Figure

from lifelong_dask import LifelongRegressor

old, new, query = (
    pd.read_csv(f"data/{name}.csv", parse_dates=["day"]) for name in ("stores", "new_stores", "next_days")
)
model = LifelongRegressor(time="day").fit(old.drop(columns="sales"), old["sales"], "store").observe(new, new["sales"])
lower, upper = model.predict_interval(query)
query = query.assign(sales=model.predict(query), lower=lower, upper=upper)

figure = Figure(figsize=(9, 2.9), layout="constrained")
for axes, (store, rows) in zip(figure.subplots(1, 2, sharey=True), query.groupby("store"), strict=True):
    axes.plot("day", "sales", "o", color="#444444", data=new[new["store"] == store], label="its first five days")
    axes.plot("day", "sales", ".-", color="#0072B2", data=rows, label="forecast, given prices and promotions")
    axes.fill_between("day", "lower", "upper", color="#0072B2", alpha=0.2, linewidth=0, data=rows, label="90% interval")
    axes.set_title(f"New store {store}", fontsize=11)
    axes.xaxis.set(major_locator=DayLocator(interval=3), major_formatter=DateFormatter("%a %d %b"))
    axes.spines[["top", "right"]].set_visible(False)
figure.axes[0].set_ylabel("sales")
figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
figure.savefig("docs/forecast.png", dpi=110)
