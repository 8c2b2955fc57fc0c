"""Damages files. Checksums and containers are made good again, so that the parser behind is met."""

import io
import json
import re
import zipfile
import zlib

import numpy as np
import onnx
import pyarrow as pa
import pyarrow.parquet as pq

VALUES = [None, True, -1, 0, 2**31, 2**63, 10**400, 1e308, -1e308, 0.5, "", "x", "\x00", "../x"]
VALUES += [[], [[]], [None], [1, "x"], {}, {"x": None}, {"float": 1}, "\ud800"]
TOKENS = [b"\x00", b"\xff" * 4, b"\n", b",", b'"', b"[", b"{", b": ", b"- ", b"&a ", b"*a", b"!!"]
TOKENS += [b"-1", b"0", b"1e999", b"nan", b"9" * 30, b"null", b"[]", b"{}", b"\xef\xbb\xbf", b"1,5"]
ARRAYS = [1.5, "x", [], [[]], [b"x"] * 3, [np.nan] * 3, [1j] * 3, [0] * 2, [0] * 4, [[0, 1]] * 3]
ARRAYS += [np.zeros((3, 0)), np.zeros(3, "i1,f4"), np.zeros(3, "V4"), np.full(4, 2**64 - 1)]


def mutated(content, rng):
    """Returns a file with some damage, which is mostly within its structure."""
    if rng.random() < 0.85:
        if content.startswith(b"PK"):
            return _in_archive(content, rng)
        if content.startswith(b"PAR1") and rng.random() < 0.8:
            return _in_table(content, rng)
        if content.startswith(b"\x89HDF") and rng.random() < 0.8:
            return _in_hdf5(content, rng)
        if content.startswith(b"\x08") and b"MatMul" in content and rng.random() < 0.8:
            return _in_graph(content, rng)
        if re.match(rb"\s*[0-9a-f]{8} {", content):
            return _in_line(content, rng, lambda line: _checked(_in_json(line[9:], rng)))
        if content.lstrip().startswith(b"{"):
            is_lines = b"}\n{" in content
            return (
                _in_line(content, rng, lambda x: _in_json(x, rng))
                if is_lines
                else _in_json(content, rng)
            )
    return _in_bytes(content, rng)


def _in_bytes(content, rng):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, size = rng.randrange(len(content) + 1), rng.choice([0, 1, 1, 2, 8, 64])
        words = list(re.finditer(rb"[\w.-]+", content[:4096]))
        match rng.randrange(6):
            case 0:
                content[at : at + 1] = [rng.randrange(256)]
            case 1:
                content[at : at + size] = rng.choice(TOKENS)
            case 2:
                content[at:at] = content[rng.randrange(at + 1) :][:size] * rng.choice([1, 2, 500])
            case 3:
                del content[at : at + rng.choice([size, len(content)])]
            case _ if words:
                content[slice(*rng.choice(words).span())] = rng.choice(
                    [*TOKENS, rng.choice(words)[0]]
                )
    return bytes(content)


def _in_json(content, rng):
    root, places = [json.loads(content)], []

    def gather(value):
        for key in value if isinstance(value, dict) else range(min(3, len(value))):
            places.append((value, key))
            if isinstance(value[key], dict | list):
                gather(value[key])

    gather(root)
    holder, key = rng.choice(places)
    if rng.random() < 0.15 and holder is not root:
        del holder[key]
    else:
        holder[key] = rng.choice(VALUES)
    return json.dumps(root[0]).encode()


def _in_line(content, rng, change):
    lines = content.strip().split(b"\n")
    at = rng.randrange(len(lines))
    return b"\n".join([*lines[:at], change(lines[at]), *lines[at + 1 :], b""])


def _checked(body):
    return b"%08x %s" % (zlib.crc32(body), body)


def _in_archive(content, rng):
    source, target = zipfile.ZipFile(io.BytesIO(content)), io.BytesIO()
    names = source.namelist()
    chosen = rng.choice(
        names + [n for n in names if n.endswith(("data", "policy.pth", ".pkl"))] * 4
    )
    with zipfile.ZipFile(target, "w") as archive:
        for name in names:
            member = source.read(name)
            archive.writestr(name, mutated(member, rng) if name == chosen else member)
    return target.getvalue()


def _in_table(content, rng):
    table, target = pq.read_table(io.BytesIO(content)), io.BytesIO()
    at = rng.randrange(table.num_columns)
    values, value = table[at].to_pylist(), rng.choice(VALUES)
    if isinstance(values[0], bytes) and rng.random() < 0.9:
        value = _in_bytes(values[0], rng)
    if table.schema.metadata and rng.random() < 0.2:
        key, text = rng.choice(sorted(table.schema.metadata.items()))
        table = table.replace_schema_metadata({key: _in_json(text, rng)})
    else:
        for row in range(len(values)) if rng.random() < 0.4 else [rng.randrange(len(values))]:
            values[row] = value
        try:
            table = table.set_column(at, table.column_names[at], pa.array(values))
        except (pa.ArrowException, OverflowError, UnicodeError):
            table = table.remove_column(at)
    try:
        pq.write_table(table, target)
    except pa.ArrowException:  # Parquet has no struct without fields.
        return _in_bytes(content, rng)
    return target.getvalue()


def _in_hdf5(content, rng):
    import h5py

    with h5py.File(target := io.BytesIO(content), "r+") as file:
        file.visit((names := []).append)
        del file[name := rng.choice(names)]
        match rng.randrange(8):
            case 0:
                file.create_group(name)
            case 1:  # Perhaps a group that then holds itself.
                file[name] = file[name.rpartition("/")[0] or "/"]
            case 2:  # It takes no room until it is read.
                shape = rng.choice([(2**40,), (3, 2**30), (4, 2**30)])
                file.create_dataset(name, shape, "f4", chunks=True)
            case 3:
                file[name] = rng.choice([h5py.Empty("f4"), np.dtype("f4"), h5py.SoftLink("/x")])
            case 4 | 5 | 6:
                file[name] = rng.choice(ARRAYS)
    return target.getvalue()


def _in_graph(content, rng):
    """Changes what a model says of its inputs and outputs, by which it is told what they are."""
    graph = (model := onnx.load_model_from_string(content)).graph
    values = rng.choice([graph.input, graph.output])
    value = values[at := rng.randrange(len(values))]
    tensor, old = value.type.tensor_type, value.name
    match rng.randrange(7):
        case 0:
            value.name = rng.choice(["x", "mask", "is_first", "action", "log_std", "value"])
            _rename(graph, old, value.name)
        case 1:
            rng.choice(tensor.shape.dim).dim_value = rng.choice([-1, 0, 1, 3, 2**31, 2**62])
        case 2:
            rng.choice(tensor.shape.dim).dim_param = rng.choice(["", "n"])
        case 3:
            tensor.ClearField("shape")
        case 4:
            del values[at]
        case 5:  # Such as text, a half float or a truth value.
            kind, inner = rng.randrange(1, 17), f"{old}.float"
            _rename(graph, old, inner)
            ends, to = ((old, inner), 1) if values is graph.input else ((inner, old), kind)
            graph.node.append(onnx.helper.make_node("Cast", ends[:1], ends[1:], to=to))
            tensor.elem_type = kind
        case 6:
            shape = rng.choice([None, [], [0], ["B"], ["B", 2**31], [2**31, 2]])
            name = rng.choice(["x", "mask", "is_first", "h_prev"])
            graph.input.append(
                onnx.helper.make_tensor_value_info(name, rng.randrange(1, 17), shape)
            )
    return model.SerializeToString()


def _rename(graph, old, new):
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [new if name == old else name for name in names]
