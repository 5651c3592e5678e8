"""A language-model engine that computes a shared prefix once and forks it for free."""

from kvfork import _native
from kvfork._files.reading import read_file
from kvfork._generation.settings import GenerationSettings
from kvfork.branches import Branches
from kvfork.document import Document
from kvfork.errors import (
    ContextOverflow,
    DeviceWarning,
    Error,
    InputError,
    ModelError,
    OutOfMemory,
    PrefixError,
    StoreWarning,
)
from kvfork.library import Library, LibraryDocument
from kvfork.loading import load
from kvfork.model import Model
from kvfork.prefix import Prefix
from kvfork.results import (
    Choice,
    Delta,
    Extraction,
    FileText,
    Generation,
    ModelInfo,
    Put,
    Score,
    Source,
    States,
    Stats,
    StoredPrefix,
    SystemInfo,
    ToolCall,
    WordSurprisal,
)
from kvfork.store import Store
from kvfork.system import system_info

__version__: str = _native.version()

__all__ = [
    "Branches",
    "Choice",
    "ContextOverflow",
    "Delta",
    "DeviceWarning",
    "Document",
    "Error",
    "Extraction",
    "FileText",
    "Generation",
    "GenerationSettings",
    "InputError",
    "Library",
    "LibraryDocument",
    "Model",
    "ModelError",
    "ModelInfo",
    "OutOfMemory",
    "Prefix",
    "PrefixError",
    "Put",
    "Score",
    "Source",
    "States",
    "Stats",
    "Store",
    "StoreWarning",
    "StoredPrefix",
    "SystemInfo",
    "ToolCall",
    "WordSurprisal",
    "__version__",
    "load",
    "read_file",
    "system_info",
]
