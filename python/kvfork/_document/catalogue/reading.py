"""Where a model meets the catalogue."""

from kvfork._document import reading
from kvfork._document.catalogue.catalogue import Catalogue
from kvfork._document.catalogue.entries import Source
from kvfork._prefix import make
from kvfork._report.progress import Progress
from kvfork.document import Document
from kvfork.model import Model


def catalogue_of(model: Model) -> Catalogue:
    """That of its store, under the store's limit, or else one in memory."""
    return Catalogue(model.store.folder if model.store else None, model._engine.store_limit)


def read(model: Model, source: Source, progress: Progress) -> Document:
    """As `Model.read`, but a source is text even if it looks like a file's name."""
    return reading.read(
        model._engine,
        source.text,
        instructions=source.instructions,
        template_args=source.template_args,
        thinking=source.thinking,
        progress=progress,
    )


def ids_check(model: Model, source: Source) -> int | None:
    """For `Entry.ids_check`. It is the prefix file's, from which a JSON record gets its own."""
    return make.ids_check_of(model._engine.tokenizer, [source.text])
