"""Table 1b of the GATrErwin study: Erwin's test MSE and invariance error as switches go on."""

import study

from geojax import clouds

# Each row keeps the switches of those above it. The values are the published MSEs.
ROWS = {
    "Erwin": 0.609,
    "+ invariant messages": 0.625,
    "+ invariant attention": 0.639,
    "+ invariant pooling": 0.627,
    "+ invariant unpooling": 0.621,
}


def main() -> None:
    options = study.parse(__doc__, "table_1b")
    splits, table = study.read(options), []
    for name, published in study.chosen(ROWS, options):
        switches = clouds.INVARIANT_SWITCHES[: list(ROWS).index(name)]
        model = clouds.Erwin.preset(
            options.preset or "smallish", paper=True, rule="axis", angle=90.0, invariant=switches
        )
        scores = study.scores(name, model, splits, options, angles=True)
        errors = [f"{error:.3g}" for error in scores["invariance_error"].mean(0)]
        table.append([name, scores["steps"][0], study.spread(scores["mse"]), *errors, published])
    angles = [f"IE {angle}°" for angle in study.ANGLES]
    study.show(
        options, ["model", "steps", "MSE", *angles, "published MSE, on the benchmark"], table
    )


if __name__ == "__main__":
    main()
