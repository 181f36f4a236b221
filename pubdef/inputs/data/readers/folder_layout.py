"""Finds a data set's split and class folders, and explains layouts that cannot be read."""

from collections.abc import Collection, Iterable
from pathlib import Path

from pubdef.inputs.data.dataset import ANY_LAYOUT
from pubdef.inputs.data.listing import has_own_images, subfolders, visible
from pubdef.inputs.data.settings import DataSpec, Split
from pubdef.inputs.data.split_names import FILLERS, SPLIT_WORDS, names_only_a_split, split_in
from pubdef.inputs.imagenet import imagenet_index
from pubdef_core.errors import PubDefError

_ANNOTATION_FOLDERS = {"masks", "labels", "annotations"}
_UNLABELLED_FOLDERS = {"unknown", "unlabeled", "unlabelled"}


def _names_in(folder: Path) -> set[str]:
    return {child.name for child in subfolders(folder)}


def _lone_child(folder: Path) -> Path | None:
    """The folder's only subfolder, if that holds further folders and no images."""
    children = subfolders(folder)
    if len(children) != 1 or folder.resolve().is_relative_to(children[0].resolve()):
        return None  # A link back up the tree leads nowhere.
    child = children[0]
    if subfolders(child) and not has_own_images(child):
        return child
    return None


def _inside_split(folder: Path) -> Path:
    """Descend through doubled folders, such as the `test_set/test_set/<class>` that unpacking leaves."""
    child = _lone_child(folder)
    if child is None:
        return folder
    repeats = child.name.lower() == folder.name.lower()
    if repeats or names_only_a_split(child.name) or child.name.lower() in FILLERS:
        return _inside_split(child)
    return folder


def _is_listed_class(name: str, spec: DataSpec) -> bool:
    if spec.classes == "imagenet":
        return imagenet_index(name) is not None
    return name in (spec.classes or ())


def _inside_root(root: Path, spec: DataSpec) -> Path:
    """Descend through an archive's own top folder, which is neither a class nor a split."""
    child = _lone_child(root)
    if child is None or names_only_a_split(child.name) or _is_listed_class(child.name, spec):
        return root
    return _inside_root(child, spec)


def _by_split(folders: Iterable[Path]) -> dict[Split, Path]:
    found: dict[Split, Path] = {}
    for folder in folders:
        split = split_in(folder.name)
        if split and found.setdefault(split, folder) != folder:
            raise PubDefError(f"{found[split]} and {folder} both look like the {split} images. Keep one.")
    return found


def _acts_as_split(folder: Path, others: Collection[Path]) -> bool:
    """Whether a folder is a split, as `seg_test` is, or a class, as `test_tube` is. Its content decides."""
    if names_only_a_split(folder.name):
        return bool(subfolders(folder)) or any(names_only_a_split(other.name) for other in others)
    classes = _names_in(_inside_split(folder))
    return any(classes & _names_in(_inside_split(other)) for other in others)


def _named_splits(root: Path) -> dict[Split, Path]:
    """The folder of each split. Plain names come first, so that `train_old` beside `train` is skipped."""
    mentioning = [folder for folder in subfolders(root) if split_in(folder.name)]
    plain = _by_split(folder for folder in mentioning if folder.name.lower() in SPLIT_WORDS)
    if "train" in plain and len(plain) > 1:
        return plain
    longer = []
    for folder in mentioning:
        split = split_in(folder.name)
        others = [other for other in mentioning if split_in(other.name) != split]
        if split not in plain and _acts_as_split(folder, others):
            longer.append(folder)
    return plain | _by_split(longer)


def split_folders(root: Path, *, val_is_test: bool = False) -> dict[Split, Path]:
    """The folders named after splits. With no test/, or with `val_is_test`, val/ holds the test images."""
    found = {split: _inside_split(folder) for split, folder in _named_splits(root).items()}
    if val_is_test:
        found.pop("test", None)
    if "test" not in found and "validation" in found:
        found["test"] = found.pop("validation")
    return found


def find_splits(root: Path, spec: DataSpec, *, val_is_test: bool) -> dict[Split, Path]:
    """The folder that holds each split's classes."""
    root = _inside_root(root, spec)
    folders = split_folders(root, val_is_test=val_is_test)
    if "test" in folders:
        return folders
    # Vehicles have a class named "train", which holds images rather than class folders.
    if "train" in folders and subfolders(folders["train"]):
        raise PubDefError(
            f"{root} has {folders['train'].relative_to(root)}/ and no test/. Add test/<class>/ or, to use "
            f"those images as test images, set data.folder to {folders['train']}."
        )
    return {"test": root}


def no_classes_error(folder: Path, root: Path) -> PubDefError:
    """The error for a folder with no class folders. It points to any file that may hold the labels."""
    near = [Path(entry) for place in (folder, root) for entry in visible(place)]
    problem = f"{folder} has no class folders with images in them."
    for file in near:
        if file.name.startswith("_annotations"):
            return _annotations_error(file)
    for file in near:
        if file.suffix.lower() in (".csv", ".tsv") and "submission" not in file.name.lower():
            return PubDefError(
                f"{problem} If a table such as {file} holds the labels, name it under data.labels, and "
                f"the folder of its images under data.folder. {ANY_LAYOUT}",
                keys=["data.labels"],
            )
    return PubDefError(
        f"{problem} Labels are not read from file names. Put each class's images in a folder of its own, "
        f"or name a table of labels under data.labels. {ANY_LAYOUT}",
        keys=["data.labels"],
    )


def _annotations_error(place: Path) -> PubDefError:
    return PubDefError(
        f"{place} looks like boxes or masks, for detection or segmentation, and each image needs one class. "
        f"Export the data for classification, or name a table of labels under data.labels. {ANY_LAYOUT}",
        keys=["data.labels"],
    )


def check_test_has_labels(folders: dict[Split, Path]) -> None:
    """Stop if the test images are not sorted into classes, as in a competition."""
    if "train" not in folders:
        return
    classes = _names_in(folders["train"])
    tested = _names_in(folders["test"])
    placeholders = _UNLABELLED_FOLDERS | FILLERS
    named = [name for name in tested if name.lower() not in placeholders and not names_only_a_split(name)]
    if len(classes) > 1 and not named and not classes & tested:
        labelled = folders.get("validation", folders["train"])
        raise PubDefError(
            f"{folders['test']} has no class folders, so its images have no labels. Sort them into classes, "
            f"or set data.folder to {labelled}, with data.test_share if the model is yet to be trained. "
            f"{ANY_LAYOUT}",
            keys=["data.test_share"],
        )


def check_are_classes(folders: Collection[Path]) -> None:
    """Stop where the folders that would be the classes look like something else."""
    names = {folder.name.lower() for folder in folders}
    for sibling in subfolders(next(iter(folders)).parent):
        if "images" in names and sibling.name.lower() in _ANNOTATION_FOLDERS:
            raise _annotations_error(sibling)
    for folder in folders:
        repeated = {name.lower() for name in _names_in(folder)} & names
        if len(names) > 2 and repeated >= names - {folder.name.lower()}:
            raise PubDefError(
                f"{folder} holds the other classes' folders again, so it looks like a second copy of the "
                "data. Set data.folder to it, or remove it."
            )
    if len(folders) < 2 or any(has_own_images(folder) for folder in folders):
        return
    shared = sorted(set.intersection(*map(_names_in, folders)))
    if len(shared) > 1:
        first, second, *_ = folders
        raise PubDefError(
            f"{first} and {second} both hold the folders {shared[0]}/ and {shared[1]}/, so it is unclear "
            "which level is the classes. Arrange the images as train/<class>/ and test/<class>/ or, if all "
            f"images under {first.name}/ are test images of one class, list the classes under data.classes. "
            f"{ANY_LAYOUT}",
            keys=["data.classes"],
        )
