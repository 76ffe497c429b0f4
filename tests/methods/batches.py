import torch


def make_batch(method, tiles, rng):
    return method.make_batch(method.voxelize_tiles(tiles, rng), rng)


def iterate_tensors(value):
    if isinstance(value, torch.Tensor):
        yield value
    else:
        for item in value if isinstance(value, tuple | list) else getattr(value, "__dict__", {}).values():
            yield from iterate_tensors(item)
