"""What was begun and what was barred, in SQLite. Never copy or restore the file."""

import sqlite3
import uuid
from dataclasses import astuple, dataclass, replace

SCHEMA = """
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA fullfsync = ON;
CREATE TABLE IF NOT EXISTS journal (id TEXT, position INTEGER);
CREATE TABLE IF NOT EXISTS lanes (device TEXT, lane TEXT, fence INTEGER, PRIMARY KEY (device, lane));
CREATE TABLE IF NOT EXISTS records (
    device TEXT, command TEXT,
    run_fence INTEGER, runs INTEGER, fingerprint BLOB, outcome BLOB,
    bar_fence INTEGER, bar_report BLOB, bar_journal TEXT,
    keep_until INTEGER, unsaved_at INTEGER,
    PRIMARY KEY (device, command)
);
CREATE INDEX IF NOT EXISTS expiry ON records (keep_until);
CREATE INDEX IF NOT EXISTS replay ON records (unsaved_at) WHERE unsaved_at > 0;
"""


@dataclass(frozen=True)
class Record:
    """A fence of 0 means that there is no run, or no bar. Reports are kept as protobuf."""

    device: str
    command: str
    run_fence: int = 0
    runs: int = 0
    fingerprint: bytes = b""
    outcome: bytes = b""
    bar_fence: int = 0
    bar_report: bytes = b""
    bar_journal: str = ""
    keep_until: int = 0
    # The position at which it was written, or 0 once the server has saved its reports.
    unsaved_at: int = 0


class Journal:
    def __init__(self, path: str) -> None:
        self._db = sqlite3.connect(path, timeout=0)
        self._db.executescript(SCHEMA)
        with self._db:
            self._db.execute(
                "INSERT INTO journal SELECT ?, 0 WHERE NOT EXISTS (SELECT * FROM journal)", [uuid.uuid4().hex]
            )
        row: tuple[str, int] = self._db.execute("SELECT id, position FROM journal").fetchone()
        self.id, self.position = row

    def take_new_id(self) -> None:
        self.id = uuid.uuid4().hex
        with self._db:
            self._db.execute("UPDATE journal SET id = ?", [self.id])

    def record(self, device: str, command: str) -> Record:
        rows = self._db.execute("SELECT * FROM records WHERE device = ? AND command = ?", [device, command])
        return Record(*(rows.fetchone() or (device, command)))

    def lane_fence(self, device: str, lane: str) -> int:
        rows = self._db.execute("SELECT fence FROM lanes WHERE device = ? AND lane = ?", [device, lane])
        return max((fence for (fence,) in rows), default=0)

    def save(self, record: Record, begun_in_lane: str | None = None) -> Record:
        """Returns once it is synced."""
        record = replace(record, unsaved_at=self.position + 1)
        with self._db:
            self._db.execute("UPDATE journal SET position = position + 1")
            self._db.execute("REPLACE INTO records VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", astuple(record))
            if begun_in_lane is not None:
                lane = [record.device, begun_in_lane, record.run_fence]
                self._db.execute("REPLACE INTO lanes VALUES (?, ?, ?)", lane)
        self.position += 1
        return record

    def unsaved(self) -> list[Record]:
        rows = self._db.execute("SELECT * FROM records WHERE unsaved_at > 0 ORDER BY unsaved_at")
        return [Record(*row) for row in rows]

    def mark_saved(self, records: list[Record], now: float) -> None:
        """Passes over a record that has been written again since. Deletes what need not be kept."""
        with self._db:
            self._db.executemany(
                "UPDATE records SET unsaved_at = 0 WHERE device = ? AND command = ? AND unsaved_at = ?",
                [(record.device, record.command, record.unsaved_at) for record in records],
            )
            self._db.execute("DELETE FROM records WHERE keep_until < ? AND unsaved_at = 0", [now])
