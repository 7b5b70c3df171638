"""The sentences and references of a paper's paragraph on methods."""

from collections.abc import Iterable, Iterator

from ebglm.design import Design
from ebglm.design.structures import Autoregression, Neighbours
from ebglm.inference.covariance import Covariance, RaisedCovariance

REFERENCES = {
    "Bell and McCaffrey, 2002": "Survey Methodology 28, 169-181",
    "DerSimonian and Laird, 1986": "Controlled Clinical Trials 7, 177-188",
    "Knapp and Hartung, 2003": "Statistics in Medicine 22, 2693-2710",
    "Leroux, Lei and Breslow, 2000": "Statistical Models in Epidemiology, the Environment, and "
    "Clinical Trials, Springer, doi:10.1007/978-1-4612-1284-3_4",
    "Mariotto, 1988": "PhD thesis, Imperial College London",
    "Paule and Mandel, 1982": "Journal of Research of the National Bureau of Standards 87, 377-385",
    "Satterthwaite, 1946": "Biometrics Bulletin 2, 110-114",
    "Stephens, 2017": "Biostatistics 18, 275-294",
    "Stijnen, Hamza and Ozdemir, 2010": "Statistics in Medicine 29, 3046-3067",
}
ESTIMATORS = {
    "ml": "maximum likelihood",
    "reml": "restricted maximum likelihood",
    "dl": "the method of moments (DerSimonian and Laird, 1986)",
    "pm": "the generalised Q statistic (Paule and Mandel, 1982)",
}
_LIMITS = {
    "corrected": "allow for the error in whichever variances were estimated, with degrees of "
    "freedom for each contrast (Satterthwaite, 1946)",
    "plugin": "are large-sample ones, with no correction for few units",
    "knapp-hartung": "use a rescaled variance and a t reference (Knapp and Hartung, 2003)",
    "cluster": "are cluster-robust, by CR2 with its degrees of freedom (Bell and McCaffrey, 2002)",
    "sandwich": "use a sandwich covariance",
}


def on_coefficients(cov_type: str, covariance: Covariance) -> str:
    text = f"The coefficients' confidence intervals and tests {_LIMITS[cov_type]}."
    if isinstance(covariance, RaisedCovariance):
        groupings = " and by ".join(covariance.excesses)
        text += (
            f" Their covariance was raised to the cluster-robust one by {groupings}, in every "
            "direction in which that was larger."
        )
    return text


def on_structure(design: Design) -> Iterator[str]:
    """What the formula does not show by itself: related groups, weights and unequal spread."""
    for term in design.random:
        if isinstance(term.correlation, Autoregression):
            yield f"The effects of {term.written} were a first-order autoregression in time."
        elif isinstance(term.correlation, Neighbours):
            yield (
                f"The effects of {term.written} were a conditional autoregression on the map of "
                "neighbours (Leroux, Lei and Breslow, 2000)."
            )
        elif term.correlation:
            yield f"The effects of {term.written} had a given correlation between the groups."
    if design.covariance and not design.covariance.is_diagonal:
        yield "The estimates' errors had a given covariance."
    if "weights" in design.sources:
        yield f"The errors' variances were inversely proportional to {design.sources['weights']}."
    if design.spread_names:
        yield f"The log of the rows' own variance was linear in {', '.join(design.spread_names)}."


def on_estimated_variances(noun: str, own_share: float) -> str:
    return (
        f"Each {noun}'s sample variance was moderated under an inverse chi-square prior "
        f"(Mariotto, 1988). Its working variance came {own_share:.0%} from that, and the rest from "
        "the pooled variance."
    )


def with_references(sentences: Iterable[str]) -> str:
    """One paragraph, and then a line for each work that it cites."""
    paragraph = " ".join(sentences)
    cited = [f"{work}. {place}." for work, place in REFERENCES.items() if work in paragraph]
    return "\n".join([paragraph, "", *cited])
