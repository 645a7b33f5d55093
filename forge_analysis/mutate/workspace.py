"""A private copy of the project's sources and build. One is kept between calls, to stay warm."""

import copy
import hashlib
import json
import os
import re
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from forge_analysis.copies import copy_file, make_link, write_file, writing
from forge_analysis.mutate.fixtures import Fixtures
from forge_analysis.mutate.layout import FOLDER_LIST_SETTINGS, FOLDER_SETTINGS, Layout, ResolvedTree
from forge_analysis.user_cache import user_cache
from forge_test_mcp import (
    Code,
    Ffi,
    Json,
    Project,
    ToolError,
    cache_file,
    cached_artifacts,
    forge_error,
    glob_escape,
    heal_cache,
    read_text,
    search_file,
)

KEPT_DAYS = 14
# In a copy's cache: what forge stores of a run and would replay, and what witnesses write.
STORED_INPUTS, WITNESSED = "stored", "witnessed"


def private_home(project: Project, tool: str = "mutate") -> Path:
    """In the user's own cache folder. Without one, nothing is kept for the next call."""
    homes = user_cache() / tool
    home = homes / hashlib.sha256(os.fsencode(f"{project.root} {project.profile}")).hexdigest()[:16]
    with suppress(OSError):
        if homes.is_absolute() and not homes.resolve().is_relative_to(project.root):
            for folder in (homes.parent, homes, home):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            os.utime(home)
            for other in homes.iterdir():
                if other.stat().st_mtime < time.time() - KEPT_DAYS * 86_400:
                    shutil.rmtree(other, ignore_errors=True)
            return home.resolve()
    return project.scratch / tool


def portable_config(project: Project, permissions: list[Json]) -> str:
    """The settings as forge resolves them, so that the copy needs none of the files behind them."""
    resolved = project.forge("config").stdout.replace(f'"{project.root.as_posix()}/', '"')
    resolved = resolved.replace(f'"{project.root.as_posix()}"', '"."')
    others = [name for name in project.profiles() if name != project.profile]
    tables = "".join(f"\n[profile.{json.dumps(name)}]\n" for name in others)
    # forge takes neither of these from a variable.
    ffi = "" if project.ffi is Ffi.ENABLED_BY_USER else "ffi = false\n"
    return f"{resolved}\n{tables}\n[global]\nfs_permissions = {as_toml(permissions)}\n{ffi}"


def as_toml(value: object) -> str:
    """forge also reads a list in a variable in this form."""
    if isinstance(value, list):
        return f"[{','.join(map(as_toml, value))}]"
    if isinstance(value, dict):
        pairs = (f"{as_toml(key)}={as_toml(item)}" for key, item in value.items())
        return f"{{{','.join(pairs)}}}"
    return json.dumps(value, ensure_ascii=False)


def source_bytes(tree: ResolvedTree, file: str) -> bytes:
    """The tree's text has no byte-order mark, so a copy would compile where the project doesn't."""
    if search_file(tree.root / file, rb"\A(\xef\xbb\xbf)"):
        message = f"{file} starts with a byte-order mark (BOM), which solc refuses."
        raise ToolError(Code.COMPILE_FAILED, message, "Save it as UTF-8 without a BOM.")
    return tree.files[file].text.encode()


def files_in(folder: Path, skipped: Sequence[Path] = ()) -> Iterator[Path]:
    """With the links, which it doesn't follow."""
    for parent, subfolders, names in os.walk(folder):
        links = [name for name in subfolders if Path(parent, name).is_symlink()]
        yield from (Path(parent, name) for name in (*names, *links))
        subfolders[:] = [name for name in subfolders if Path(parent, name) not in skipped]


class Original:
    """What every copy takes from the user's project, which is only ever read."""

    def __init__(self, project: Project, tree: ResolvedTree) -> None:
        self.project, self.tree = project, tree
        self.layout = layout = Layout(project, tree)
        self.sources = {
            layout.real(file): source_bytes(tree, file)
            for file in tree.files
            if layout.real(file).is_file()
        }
        self.fixtures = Fixtures(project, layout)
        witnessed = {"path": f"{self.own_folder('cache_path')}/{WITNESSED}", "access": "write"}
        self.config = portable_config(project, [*self.fixtures.permissions_of_a_copy(), witnessed])
        self.paths = self.paths_of_a_copy()
        self.variables = self.environment()

    def own_folder(self, setting: str) -> str:
        """Where a copy keeps what the project keeps there."""
        path = self.project.path(setting)
        is_inside = path.is_relative_to(self.project.root) and path != self.project.root
        return path.relative_to(self.project.root).as_posix() if is_inside else setting

    def paths_of_a_copy(self) -> Json:
        """The settings that name files, of which none may lead back to the user's."""
        config, from_root = self.project.config, self.layout.from_root
        return {
            **{name: self.own_folder(name) for name in ("out", "cache_path")},
            **{name: from_root(config[name]) for name in FOLDER_SETTINGS},
            **{name: list(map(from_root, config.get(name) or ())) for name in FOLDER_LIST_SETTINGS},
            "remappings": [f"{name}={from_root(to)}" for name, _, to in self.tree.remappings],
        }

    def environment(self) -> dict[str, str]:
        project = self.project
        config = project.scratch / "portable" / "foundry.toml"
        write_file(config, self.config.encode())
        from_dotenv = {name: text for name, text in project.variables.items() if "\0" not in text}
        stored = f"{self.own_folder('cache_path')}/{STORED_INPUTS}"
        variables = from_dotenv | project.pinned
        for name, value in self.paths.items():
            variables[f"FOUNDRY_{name.upper()}"] = (
                value if isinstance(value, str) else as_toml(value)
            )
        variables |= {
            "FOUNDRY_CONFIG": str(config),
            "FOUNDRY_CACHE": "true",
            "FOUNDRY_REMAPPINGS": "\n".join(self.paths["remappings"]),
            "FOUNDRY_AUTO_DETECT_REMAPPINGS": "false",
            "FOUNDRY_DENY": "never",  # a mutant may leave a variable unused
            "FOUNDRY_FUZZ_FAILURE_PERSIST_DIR": f"{stored}/fuzz",
            "FOUNDRY_INVARIANT_FAILURE_PERSIST_DIR": f"{stored}/invariant",
        }
        if "DAPP_REMAPPINGS" in variables:  # it beats FOUNDRY_REMAPPINGS
            variables["DAPP_REMAPPINGS"] = variables["FOUNDRY_REMAPPINGS"]
        if project.ffi is not Ffi.ENABLED_BY_USER:  # forge would update submodules through a link
            variables["GIT_DIR"] = str(project.scratch / "no-repository")
        for table in ("fuzz", "invariant"):
            if project.config[table].get("corpus_dir"):
                variables[f"FOUNDRY_{table.upper()}_CORPUS_DIR"] = f"{stored}/{table}-corpus"
        if project.config.get("build_info_path"):
            variables["FOUNDRY_BUILD_INFO_PATH"] = f"{self.own_folder('out')}/build-info"
        if (project.root / (project.compiler_settings["solc"] or "")).is_file():
            variables["FOUNDRY_SOLC"] = str(project.root / project.compiler_settings["solc"])
        return variables


class Workspace:
    """A copy of the project in `folder`. `project` runs forge there."""

    def __init__(self, original: Original, folder: Path) -> None:
        self.original, self.folder = original, folder
        self.root = self.place(original.project.root)
        self.out, self.cache = (self.root / original.own_folder(s) for s in ("out", "cache_path"))
        self.project = copy.copy(original.project)
        self.project.root = self.root
        self.project.pinned = {
            name: self.redirected(value) for name, value in original.variables.items()
        }
        self.project.config = original.project.config | original.paths
        self.project.config |= {
            "out": str(self.out),
            "cache_path": str(self.cache),
            "build_info_path": None,
            "fs_permissions": original.fixtures.permissions,
            "ffi": original.project.ffi is Ffi.ENABLED_BY_USER,
            "deny": "never",
            "deny_warnings": False,
        }

    def place(self, real: Path) -> Path:
        return self.original.layout.place(real, self.folder)

    def users_name(self, file: str) -> str:
        """forge names a file outside the root by its absolute path, which differs in each copy."""
        top = self.original.layout.top
        if not Path(file).is_relative_to(self.place(top)):
            return file
        return (top / Path(file).relative_to(self.place(top))).as_posix()

    def own_filters(self, filters: Mapping[str, str]) -> dict[str, str]:
        """The other way round: each absolute path in `match_path` becomes this copy's."""
        if "match_path" not in filters:
            return dict(filters)
        top = self.original.layout.top
        old, new = (glob_escape(each.as_posix().rstrip("/")) for each in (top, self.place(top)))
        glob = re.sub(rf"(?<![^{{,]){re.escape(old)}(?=/)", lambda _: new, filters["match_path"])
        return {**filters, "match_path": glob}

    def redirected(self, value: str) -> str:
        """A variable may tell the tests where in the project to write."""
        path, original = Path(value), self.original
        is_inside = original.project.root in path.parents
        is_written = is_inside and any(map(path.is_relative_to, original.fixtures.writable))
        is_a_program = os.path.isfile(path) and os.access(path, os.X_OK)
        if is_written and not is_a_program and os.pathsep not in value[2:]:
            return f"{self.place(path)}{'/' if value.endswith('/') else ''}"
        return value

    def start_from_the_users_build(self) -> None:
        """Only what forge built: a script may have written anything else into `out`."""
        user = self.original.project
        out = user.path("out")
        shutil.rmtree(self.folder, ignore_errors=True)
        if artifacts := cached_artifacts(user.root, user.config | {"out": str(out)}):
            for path in (*artifacts, *out.glob("build-info/*.json")):
                user.job.check()
                if path.is_relative_to(out):
                    copy_file(path.resolve(), self.out / path.relative_to(out))
            copy_file(
                cache_file(user.root, user.config).resolve(),
                cache_file(self.root, self.project.config),
            )

    def start_from(self, built: "Workspace") -> None:
        for path in files_in(built.folder):
            self.project.job.check()
            copy_file(path, self.folder / path.relative_to(built.folder))

    def write(self, changed: Mapping[str, str]) -> None:
        """Give it the project's sources, with this text in some of them."""
        layout = self.original.layout
        edited = {layout.real(file): text.encode() for file, text in changed.items()}
        for real, data in (self.original.sources | edited).items():
            if not (path := self.place(real)).is_file() or path.read_bytes() != data:
                write_file(path, data)
        for link, target in layout.links.items():
            if not (path := self.place(link)).is_symlink():
                make_link(path, os.path.relpath(self.place(target), path.parent))
        if not (marker := self.root / "foundry.toml").exists():
            write_file(marker, b"")  # by this forge finds the root
        self.project.tree = ResolvedTree(self.root, self.project.config)

    def drop_old_sources(self) -> None:
        wanted = set(map(self.place, (*self.original.sources, *self.original.layout.links)))
        for path in set(files_in(self.folder, skipped=(self.out, self.cache))) - wanted:
            path.unlink()

    def add_fixtures(self) -> None:
        with writing(marker := self.root / "foundry.toml"):
            marker.unlink()  # a test may read the real one
            self.original.fixtures.put_into(self.folder)
            if not marker.exists():
                marker.touch()

    def build(self, *skips: str) -> None:
        heal_cache(self.project)
        if (output := self.project.forge("build", *skips)).code:
            raise forge_error(output, self.root)

    def read(self, file: str) -> str:
        return read_text(self.root / file)
