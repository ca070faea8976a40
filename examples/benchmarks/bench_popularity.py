"""Train on ratings that users chose to give, and test on ratings of random items."""

import numpy as np
import pandas as pd
from reporting import interval, make_parser, print_table
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from skcalib import IPSWeighter, PopularityPropensity, ScoreColumn


def coat(ratings, fields, title):
    train, test = (ratings[ratings["split"] == s] for s in ("self_selected", "random"))
    one_hot = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), fields))
    # scikit-learn 1.10 replaces C with its inverse, alpha.
    penalty = (
        {"alpha": 10} if "alpha" in LogisticRegression().get_params() else {"C": 0.1}
    )
    plain = make_pipeline(one_hot, LogisticRegression(**penalty))
    propensities = {"logged propensity": ScoreColumn("propensity")}
    for power in (0.5, 1):
        popularity = PopularityPropensity("item_id", power=power)
        propensities[f"popularity, power {power}"] = popularity
    models = {"unweighted": clone(plain)} | {
        name: IPSWeighter(plain, propensity=p) for name, p in propensities.items()
    }
    models["logged propensity, full"] = IPSWeighter(
        plain, propensity="propensity", correction="full"
    )
    losses, rows = {}, []
    for name, model in models.items():
        p = model.fit(train, train["liked"]).predict_proba(test)[:, 1]
        loss = pd.Series(-np.log(np.where(test["liked"], p, 1 - p)), test.index)
        losses[name] = loss.groupby(test["user_id"]).mean()
        change = losses[name] - losses["unweighted"]
        rows.append(
            (
                name,
                f"{loss.mean():.4f}",
                interval(change) if change.any() else "",
                f"{p.mean() / test['liked'].mean():.2f}",
                f"{roc_auc_score(test['liked'], p):.3f}",
            )
        )
    print_table(title, ["Weights", "Log loss", "Change", "PCOC", "AUC"], rows)


if __name__ == "__main__":
    parser = make_parser(__doc__)
    if not (folder := parser.parse_args().data):
        parser.error("this benchmark needs the folder of real data")
    ratings = pd.read_parquet(folder / "selection_coat.parquet")
    fields = [name for name in ratings if name.startswith(("user_", "item_"))]
    coat(ratings, fields, "Ids and attributes")
    coat(ratings, [name for name in fields if not name.endswith("_id")], "Attributes")
