"""Writes the sample tables: invented daily sales of invented stores. Run it from this folder."""

import numpy as np
import pandas as pd

rng = np.random.default_rng(0)


def store(name: str, days: int) -> pd.DataFrame:
    price, promotion = rng.uniform(2, 6, days).round(2), rng.random(days) < 0.3
    weather = rng.choice(["cloud", "rain", "sun"], days)
    level, sensitivity, lift = rng.normal([200, -18, 35], [30, 5, 10])
    sales = level + sensitivity * (price - 4) + lift * promotion + 12 * (weather == "sun") - 9 * (weather == "rain")
    return pd.DataFrame(
        {
            "store": name,
            "price": price,
            "promotion": np.where(promotion, "yes", "no"),
            "weather": weather,
            "sales": (sales + rng.normal(0, 12, days)).round(1),
        }
    )


pd.concat(store(f"S{number:03}", rng.integers(8, 30)) for number in range(1, 81)).to_csv("stores.csv", index=False)
new = pd.concat(store(name, 10) for name in ("S081", "S082"))
new[new.index < 5].to_csv("new_stores.csv", index=False)
new[new.index >= 5].drop(columns="sales").to_csv("next_days.csv", index=False)
