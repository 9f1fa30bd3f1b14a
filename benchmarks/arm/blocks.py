"""Turns counts of executed blocks into cycles, by llvm-mca's model of a core."""

import re
import subprocess
from collections import Counter, defaultdict
from pathlib import Path

Block = tuple[str, ...]
LLVM = ["-mattr=+dotprod,+i8mm,+fullfp16,+bf16,+lse,+rcpc,+rdm,+sve2"]
ITERATIONS, PAGE_BYTES = 30, 4096


def read_counts(path: Path) -> Counter[Block]:
    """QEMU also ends a block where a page does. Joining those keeps a loop's cycles from depending on its address."""
    at: defaultdict[int, Counter[Block]] = defaultdict(Counter)
    for line in path.read_text().splitlines():
        address, count, *opcodes = line.split()
        at[int(address)][tuple(opcodes)] += int(count)
    blocks: Counter[Block] = Counter()
    for address in sorted(at):
        for block, count in at[address].items():
            end = address + 4 * len(block)
            if end % PAGE_BYTES == 0 and not is_branch(block[-1]) and at.get(end):
                [(rest, _)] = at[end].most_common(1)
                at[end][rest] -= count
                block += rest
            blocks[block] += count
    return +blocks


def is_branch(opcode: str) -> bool:
    """Whether it is in A64's group of branches and system instructions, hints aside."""
    word = int(opcode, 16)
    return word >> 26 & 0b111 == 0b101 and word & 0xFFFFF01F != 0xD503201F


def llvm(tool: str, source: str, *flags: str) -> str:
    return subprocess.run([tool, *LLVM, *flags], input=source, text=True, capture_output=True, check=True).stdout


def disassemble(opcodes: set[str]) -> dict[str, str]:
    source = "".join(" ".join(hex(byte) for byte in bytes.fromhex(word)[::-1]) + "\n" for word in opcodes)
    listing = llvm("llvm-mc-19", source, "-triple=aarch64", "--disassemble", "--show-encoding")
    rows = re.findall(r"^\s*(.*?)\s*// encoding: \[0x(..),0x(..),0x(..),0x(..)\]", listing, re.MULTILINE)
    return {d + c + b + a: text.split("//")[0].strip() for text, a, b, c, d in rows}


def estimate(blocks: Counter[Block], core: str, show: int = 0) -> float:
    total, covered, hot = sum(len(block) * count for block, count in blocks.items()), 0, []
    for block in sorted(blocks, key=lambda block: -len(block) * blocks[block]):
        if covered > 0.995 * total:
            break
        hot.append(block)
        covered += len(block) * blocks[block]
    text = disassemble({word for block in hot for word in block})
    # llvm-mca charges 100 cycles for a call, and has no timings for atomics.
    bodies = [
        [re.sub(r"^(bl|svc|cas|swp|ldadd|ldclr|ldset).*", "nop", text.get(word, "nop")) for word in block]
        for block in hot
    ]
    source = "".join("# LLVM-MCA-BEGIN\n" + "\n".join(body) + "\n# LLVM-MCA-END\n" for body in bodies)
    report = llvm(
        "llvm-mca-19",
        source,
        "-mtriple=aarch64",
        f"-mcpu={core}",
        f"-iterations={ITERATIONS}",
        "-all-views=false",
        "-summary-view",
    )
    each = re.findall(r"Total Cycles:\s+(\d+)", report)
    cycles = [int(n) / ITERATIONS * blocks[block] for n, block in zip(each, hot, strict=True)]
    for cost, body in sorted(zip(cycles, bodies, strict=True), reverse=True)[:show]:
        print(f"{cost / sum(cycles):4.0%}", dict(Counter(line.split()[0] for line in body).most_common(8)))
    return sum(cycles) * total / covered
