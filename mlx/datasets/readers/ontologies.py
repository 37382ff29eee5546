"""OBO ontologies and SKOS vocabularies. Their parsers are in the `ontologies` extra."""

import io
from pathlib import Path
from typing import Any

from mlx.base.errors import MlxError, first_line, require, require_extra
from mlx.datasets.labels.taxonomy import Taxonomy
from mlx.datasets.parsing.documents import suffix_of
from mlx.datasets.parsing.files import open_bytes, read_text

_RDF_FORMATS = {
    ".ttl": "turtle",
    ".n3": "turtle",
    ".nt": "nt",
    ".rdf": "xml",
    ".skos": "xml",
    ".owl": "xml",
    ".xml": "xml",
}
SUFFIXES = (".obo", *_RDF_FORMATS)


def read(path: Path, encoding: str) -> Taxonomy:
    is_obo = suffix_of(path) == ".obo"
    require_extra("ontologies", "obonet" if is_obo else "rdflib", user=f"reading {path}")
    taxonomy = _obo(path, encoding) if is_obo else _skos(path)
    require(taxonomy.parents, f"{path}: has no {'[Term]' if is_obo else 'SKOS concept'}")
    return taxonomy


def _obo(path: Path, encoding: str) -> Taxonomy:
    """A term's parents are those of `is_a` and `part_of`, along which annotations are passed up."""
    import obonet

    text = read_text(path, encoding)
    try:
        # Without a name for the ontology in a header, obonet would log a warning.
        graph = obonet.read_obo(
            io.StringIO(f"ontology: {path.stem}\n" + text.replace("[Term]", "\n[Term]", 1), newline=None)
        )
    except (ValueError, KeyError) as error:
        raise MlxError(f"{path}: is not valid OBO: {first_line(error)}") from error
    parents: dict[str, list[str]] = {term: [] for term in graph}
    for term, parent, relation in graph.edges(keys=True):
        if relation in ("is_a", "part_of"):
            parents[term].append(parent)
    names = {term: fields.get("name", term) for term, fields in graph.nodes(data=True)}
    definitions = {term: fields.get("def", "").rpartition('"')[0][1:] for term, fields in graph.nodes(data=True)}
    return Taxonomy(str(path), parents, names, definitions, is_vocabulary=True)


def _skos(path: Path) -> Taxonomy:
    """Parents are those of `broader`, `narrower` and `subClassOf`. Of a name's languages, English comes first."""
    from rdflib import RDF, RDFS, SKOS, Graph, URIRef

    with open_bytes(path) as file:
        content = file.read().removeprefix(b"\xef\xbb\xbf")
    try:
        graph = Graph().parse(data=content, format=_RDF_FORMATS[suffix_of(path)])
    except Exception as error:  # Each of rdflib's parsers has errors of its own.
        raise MlxError(f"{path}: is not valid RDF: {' '.join(str(error).split())[:200]}") from error
    links = [*graph.subject_objects(SKOS.broader | RDFS.subClassOf | ~SKOS.narrower)]
    links = [(child, parent) for child, parent in links if isinstance(child, URIRef) and isinstance(parent, URIRef)]
    concepts = sorted({*graph.subjects(RDF.type, SKOS.Concept), *(node for link in links for node in link)}, key=str)
    parents: dict[str, list[str]] = {str(concept): [] for concept in concepts}
    for child, parent in sorted(set(links)):
        parents[str(child)].append(str(parent))

    def texts(predicate: Any) -> dict[str, str]:
        found = [
            (str(node), getattr(text, "language", "") or "en", str(text))
            for node, text in graph.subject_objects(predicate)
        ]
        return {
            node: text for node, _, text in sorted(found, key=lambda entry: (entry[1] != "en", entry), reverse=True)
        }

    names = texts(RDFS.label) | texts(SKOS.prefLabel)
    return Taxonomy(str(path), parents, {key: names.get(key, key) for key in parents}, texts(SKOS.definition), True)
