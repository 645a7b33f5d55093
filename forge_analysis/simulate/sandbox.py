"""The private copy in which a script runs. Its build is kept between calls; nothing else is."""

from __future__ import annotations

import os
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from forge_analysis.copies import make_link, write_file, writing
from forge_analysis.input_files import READS_FILES
from forge_analysis.mutate.layout import ResolvedTree
from forge_analysis.mutate.workspace import Original, Workspace, as_toml, files_in, private_home
from forge_analysis.simulate.variables import SecretStandIns
from forge_analysis.user_cache import digest_of
from forge_test_mcp import (
    DOTENV_NAME,
    FRAMEWORK,
    Json,
    Project,
    cache_file,
    file_stamp,
    read_text,
)

COMPILER_FOLDERS = (".svm", ".local/share/svm", "Library/Application Support/svm")
NO_DATA = (".git", "node_modules")
LARGEST_DATA_FILE = 16 << 20
RPC_SETTINGS = ("eth_rpc_url", "eth_rpc_jwt", "eth_rpc_headers", "eth_rpc_no_proxy")
PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")


class Sandbox(Workspace):
    def __init__(self, project: Project, script: str) -> None:
        self.user, self.script = project, script
        self.stand_ins = SecretStandIns(project.job.secrets)
        self.left_out: list[str] = []  # data files that hold a secret with no stand-in
        self.stamps: dict[Path, object] = {}
        home = private_home(project, "simulate")
        super().__init__(
            Original(project, ResolvedTree(project.root, project.config)), home / "copy"
        )

    def prepare_build(self) -> None:
        """From the user's build, whenever that is another than last time."""
        user, layout, record = self.user, self.original.layout, self.folder.with_name("built-from")
        state = digest_of(
            file_stamp(str(cache_file(user.root, user.config))), layout.top, layout.links
        )
        if read_text(record) != state:
            self.start_from_the_users_build()
        record.unlink(missing_ok=True)  # so that a call that is killed leaves no half-built copy
        self.clear()  # a source may have been deleted since
        self.write({})
        user.job.resources.callback(write_file, record, state.encode())
        user.job.resources.callback(self.clear)

    def clear(self) -> None:
        """Of all that a script read or wrote."""
        with suppress(OSError):
            self.drop_old_sources()

    def lead_to(self, url: str) -> None:
        """Give it its config, its variables and its data files, with this as the only endpoint."""
        scratch, pinned = self.user.scratch, self.project.pinned
        write_file(Path(pinned["FOUNDRY_CONFIG"]), self.config_for(url).encode())
        theirs = {name: value for name, value in self.user.variables.items() if "\0" not in value}
        ours = {name: value for name, value in pinned.items() if theirs.get(name) != value}
        self.project.pinned = self.stand_ins.environment(theirs, url) | ours | self.user.pinned
        self.project.pinned |= dict.fromkeys((*PROXIES, "FOUNDRY_ETH_RPC_URL"), url) | {
            "FOUNDRY_CONFIG": pinned["FOUNDRY_CONFIG"],
            "FOUNDRY_BROADCAST": str(scratch / "broadcast"),
            "FOUNDRY_NO_STORAGE_CACHING": "true",
            "HOME": str(self.empty_home()),
        }
        self.copy_data(url)
        self.stamps = self.data_stamps()

    def config_for(self, url: str) -> str:
        config = tomllib.loads(self.original.config)
        aliases = dict.fromkeys(self.user.config.get("rpc_endpoints") or (), url)
        tables: Json = {
            name: table
            for name, table in config.items()
            if name not in ("etherscan", "rpc_endpoints")
        }
        for name in (*RPC_SETTINGS, "etherscan_api_key", "etherscan", "rpc_endpoints"):
            config["profile"][self.user.profile].pop(name, None)
        tables["global"] = {"ffi": False, "fs_permissions": self.original.fixtures.permissions}
        tables["rpc_endpoints"] = aliases
        return "".join(f"{name} = {as_toml(table)}\n" for name, table in tables.items())

    def empty_home(self) -> Path:
        """Without keystores and a shared config, but with the compilers."""
        home = self.user.scratch / "home"
        home.mkdir()
        for name in COMPILER_FOLDERS:
            if (folder := Path.home() / name).is_dir():
                make_link(home / name, folder)
        return home

    def data_files(self) -> Iterator[Path]:
        """What `fs_permissions` covers. It makes the folders, for a script to write in."""
        user, layout = self.user, self.original.layout
        sources = (user.tree.files.get(each) for each in user.tree.reach(self.script))
        reads = any(
            READS_FILES.search(s.code) for s in sources if s and not FRAMEWORK.search(s.file)
        )
        skipped = {
            user.path("out"),
            user.path("cache_path"),
            *map(layout.real, user.config["libs"]),
        }
        for start in self.original.fixtures.starts - skipped:
            if not start.is_relative_to(layout.top):
                continue
            yield from [start] if reads and start.is_file() else ()
            if start.parent.is_dir():
                with writing(place := self.place(start if start.is_dir() else start.parent)):
                    place.mkdir(parents=True, exist_ok=True)
            for parent, folders, names in os.walk(start):
                user.job.check()
                self.place(Path(parent)).mkdir(parents=True, exist_ok=True)
                folders[:] = [
                    name
                    for name in folders
                    if name not in NO_DATA and Path(parent, name) not in skipped
                ]
                yield from (Path(parent, name) for name in names if reads)

    def copy_data(self, url: str) -> None:
        for path in self.data_files():
            place, name = self.place(path), os.path.relpath(path, self.user.root)
            size = (file_stamp(str(path)) or (0, LARGEST_DATA_FILE))[1]
            if os.path.lexists(place) or size >= LARGEST_DATA_FILE or not path.is_file():
                continue
            text = path.read_bytes().decode("latin-1")  # any bytes come back as they were
            is_dotenv = DOTENV_NAME.fullmatch(path.name)
            safe = None if is_dotenv else self.stand_ins.for_a_file(text, name, url)
            if safe is None:
                self.left_out.append(name)
            else:
                write_file(place, safe.encode("latin-1"))

    def data_stamps(self) -> dict[Path, object]:
        files = files_in(self.folder, skipped=(self.out, self.cache))
        return {path: file_stamp(str(path)) for path in files}

    def files_written(self) -> list[str]:
        now = self.data_stamps()
        changed = (path for path in now | self.stamps if now.get(path) != self.stamps.get(path))
        return sorted(
            Path(os.path.relpath(path, self.root)).as_posix()
            + ("" if path in now else " (removed)")
            for path in changed
        )

    def reset_data(self, url: str) -> None:
        self.clear()
        self.write({})
        self.copy_data(url)
