"""Finds shared memory's bank conflicts in machine code, by working out each thread's addresses.

Shared memory has 32 banks of four bytes. Threads that want different words of one bank take turns.
A warp's access goes through in phases of up to 128 bytes: all 32 threads at once for four bytes
each, and eight at a time for sixteen.

The code is read once, from top to bottom. A value that all threads share, such as an argument or a
loop's counter, only shifts every address alike, and is taken as zero where it is not known.
"""

import re

import numpy as np

_LABEL = r"(?m)^(\.L\w+):"
_INSTRUCTION = r"/\*[0-9a-f]{4,}\*/\s+(?:@(!?U?P\w+)\s+)?([A-Z][\w.]*)\s*(.*?)\s*;"
_ACCESSES = ("LDS", "STS", "LDGSTS")
_MASK = 0xFFFFFFFF
_COMPARISONS = {"EQ": np.equal, "NE": np.not_equal, "LT": np.less, "GT": np.greater}
_COMPARISONS |= {"LE": np.less_equal, "GE": np.greater_equal}


def worst_conflicts(assembly, threads):
    """The most turns that a phase takes, by kind of access. An address that is unknown raises."""
    machine, worst = _Machine(threads), {}
    jumps, reached = {}, True
    for label, guard, opcode, operands in re.findall(f"{_LABEL}|{_INSTRUCTION}", assembly):
        if label:
            if not reached:  # by falling through, so go on as the jump to here would have
                machine, reached = jumps.get(label, machine), True
            continue
        name, *modifiers = opcode.split(".")
        if name == "BRA":
            jumps.setdefault(re.search(r"\.L\w+", operands)[0], machine.copy())
        reached &= name not in ("BRA", "EXIT") or bool(guard) or "P" in operands
        operands = [operand.strip().replace(".reuse", "") for operand in operands.split(",")]
        active = machine.read(guard) if guard else None
        if name in _ACCESSES and guard != "!PT":
            terms = re.search(r"\[(.*?)\]", " ".join(operands))[1].split("+")
            parts = [machine.read(term) for term in terms]
            assert all(part is not None for part in parts), f"unknown address: {opcode} {operands}"
            size = 16 if "128" in modifiers else 8 if "64" in modifiers else 4
            worst[name] = max(worst.get(name, 1), turns(sum(parts), size))
        machine.execute(name, modifiers, operands, active)
    return worst


def turns(addresses, size):
    phases = (addresses // 4).reshape(-1, 128 // size)
    words = (np.unique(phase[:, None] + np.arange(size // 4)) for phase in phases)
    return max(int(np.bincount(each % 32).max()) for each in words)


def _signed(value):
    return (value ^ 1 << 31) - (1 << 31)


def _look_up(table, a, b, c):
    terms = (
        (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
        for row in range(8)
        if table >> row & 1
    )
    return sum(terms, 0 * a)


class _Machine:
    """A register holds a number for each thread, or None if those differ in a way not followed."""

    def __init__(self, threads):
        self._ids = np.arange(threads, dtype=np.int64)
        self._zero, self._values = 0 * self._ids, {}

    def copy(self):
        twin = _Machine(len(self._ids))
        twin._values = self._values.copy()
        return twin

    def read(self, operand):
        if operand[:1] in ("-", "~", "!"):
            if (value := self.read(operand[1:])) is None:
                return None
            return {"-": -value, "~": ~value, "!": 1 - value}[operand[0]] & _MASK
        if operand.startswith("0x"):
            return self._zero + (int(operand, 16) & _MASK)
        if scaled := re.fullmatch(r"(R\w+)\.X(\d+)", operand):
            return None if (value := self.read(scaled[1])) is None else value * int(scaled[2])
        known = {"SR_TID.X": self._ids, "SR_LANEID": self._ids % 32}
        known |= dict.fromkeys(["PT", "UPT"], self._zero + 1)
        register = re.search(r"\bU?[RP]\d+", operand)
        return known.get(operand, self._values.get(register and register[0], self._zero))

    def execute(self, name, modifiers, operands, active):
        targets = [operands[0]] if re.fullmatch(r"U?[RP]\w+", operands[0]) else []
        if not targets:
            return
        if name.endswith("LOP3") and re.match("U?P", targets[0]):  # a predicate and a register
            targets.append(operands[1])
        sources = operands[len(targets) :]
        if name.endswith(("IADD3", "LEA", "IADD")):  # the carries are of no interest
            targets += [each for each in sources[:2] if re.match("U?P", each)]
            sources = [each for each in sources if not re.match("!?U?P", each)]
        values = [self.read(each) for each in sources]
        result = None
        if all(value is not None for value in values):
            result = self._compute(name.removeprefix("U"), modifiers, values)
            if result is None and not any(np.ptp(value) for value in values):
                result = self._zero
        if result is not None:
            result = result & _MASK
            if active is not None and np.ptp(active):
                before = self.read(targets[0])
                result = None if before is None else np.where(active, result, before)

        followed = targets[:2] if name.endswith("LOP3") else targets[:1]
        for target in targets:
            is_predicate = re.match("U?P", target)
            value = result if target in followed else None
            self._write(target, value if value is None or not is_predicate else 1 * (value != 0))
        more = 3 if "128" in modifiers else 1 if {"64", "WIDE"} & set(modifiers) else 0
        if register := re.fullmatch(r"(U?R)(\d+)", targets[0]):
            for offset in range(1, more + 1):
                shared = result is not None and not np.ptp(result)
                self._write(
                    f"{register[1]}{int(register[2]) + offset}", self._zero if shared else None
                )

    def _write(self, target, value):
        if re.fullmatch(r"U?[RP]\d+", target):
            is_uniform = target[0] == "U" and value is None
            self._values[target] = self._zero if is_uniform else value

    def _compute(self, name, modifiers, v):
        flags = set(modifiers)
        if name in ("MOV", "S2R", "S2UR", "R2UR"):
            return v[0]
        if "X" in flags or "EX" in flags:
            return None
        if name in ("IADD3", "IADD", "VIADD"):
            return sum(v)
        if name == "IMAD" and "HI" not in flags:
            return v[0] * v[1] + v[2]
        if name == "LOP3":
            return _look_up(int(v[3][0]), *v[:3])
        if name == "LEA" and "HI" not in flags:
            return (v[0] << v[2]) + v[1]
        if name == "LEA":
            high = _signed(v[0]) >> 32 if "SX32" in flags else v[2]
            return ((high << 32 | v[0]) >> 32 - v[-1]) + v[1]
        if name == "SHF":
            both = (_signed(v[2]) if flags & {"S32", "S64"} else v[2]) << 32 | v[0]
            moved = both << v[1] if "L" in flags else both >> v[1]
            if "R" in flags and "HI" in flags and "U32" in flags:
                return v[2] >> v[1]
            return moved >> 32 if "HI" in flags else moved
        if name == "SGXT":
            low = v[0] & (1 << v[1]) - 1
            return low if "U32" in flags else (low ^ 1 << v[1] - 1) - (1 << v[1] - 1)
        if name == "SEL":
            return np.where(v[2], v[0], v[1])
        if name == "PRMT" and not modifiers:
            picks = [v[1] >> 4 * place & 15 for place in range(4)]
            chosen = [(v[2] << 32 | v[0]) >> 8 * (pick & 7) & 255 for pick in picks]
            signs = [np.where(p & 8, 255 * (c >> 7), c) for p, c in zip(picks, chosen, strict=True)]
            return sum(byte << 8 * place for place, byte in enumerate(signs))
        if name == "ISETP" and "AND" in flags:
            pair = v[1:3] if "U32" in flags else map(_signed, v[1:3])
            return _COMPARISONS[modifiers[0]](*pair) & v[3]
        return None
