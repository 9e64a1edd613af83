"""Writes the sample tables: invented daily sales of invented stores. Run it from this folder."""

import numpy as np
import pandas as pd

rng = np.random.default_rng(0)
DAYS = pd.date_range("2025-03-03", periods=56)
# What moves all stores alike: the weekday, and a slow swing in demand.
COMMON = np.array([-10, -14, -8, 0, 16, 30, -14])[DAYS.day_of_week] + np.cumsum(rng.normal(0, 2, len(DAYS)))


def store(name: str, first: int, last: int) -> pd.DataFrame:
    days = last - first
    price = rng.uniform(2, 6, days).round(2)
    promotion = rng.random(days) < 0.3
    weather = rng.choice(["cloud", "rain", "sun"], days)
    level, sensitivity, lift = rng.normal([200, -18, 35], [30, 5, 10])
    sales = level + sensitivity * (price - 4) + lift * promotion + 12 * (weather == "sun") - 9 * (weather == "rain")
    sales += COMMON[first:last] + np.cumsum(rng.normal(0, 4, days)) + rng.normal(0, 9, days)
    columns = {"price": price, "promotion": np.where(promotion, "yes", "no"), "weather": weather}
    return pd.DataFrame({"store": name, "day": DAYS[first:last], **columns, "sales": sales.round(1)})


pd.concat(store(f"S{number:03}", rng.integers(0, 35), 49) for number in range(1, 61)).to_csv("stores.csv", index=False)
new = pd.concat(store(name, 44, 56) for name in ("S081", "S082"))
new[new.index < 5].to_csv("new_stores.csv", index=False)
new[new.index >= 5].drop(columns="sales").to_csv("next_days.csv", index=False)
# What is planned for the 60 stores' next week, and the weather that is forecast.
plans = pd.concat(store(f"S{number:03}", 49, 56) for number in range(1, 61))
plans.drop(columns="sales").to_csv("plans.csv", index=False)
