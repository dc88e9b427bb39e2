"""Writes samples.zip: small images of many kinds, each with the pixels that Pillow shows for it.

Run it in this folder. It needs Pillow, NumPy, tifffile and libjpeg's cjpeg. For each file NAME the archive has
NAME.want, a PNG of its first frame, upright and on white. NAME's comment is how many levels a correct decoder may
differ by.
"""

import io
import struct
import subprocess
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import tifffile
from PIL import Image, ImageOps, PngImagePlugin

WIDTH, HEIGHT = 19, 10
# JPEG leaves the rounding of its transform and its colours open, and lossy WebP that of its colours.
JPEG, LOSSY_WEBP = 3, 1

Sample = tuple[str, bytes, int]


def picture(mode: str) -> Image.Image:
    """Returns ramps in colour and alpha, which no turn or mirror leaves the same."""
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    planes = [x * 14, y * 28, 255 - x * 6 - y * 15, np.clip(x * 20 + y * 3 - 50, 0, 255)]
    stacked = np.stack(planes, -1).astype(np.uint8).tobytes()
    if mode == "CMYK":
        return Image.frombytes(mode, (WIDTH, HEIGHT), stacked)
    rgba = Image.frombytes("RGBA", (WIDTH, HEIGHT), stacked)
    return rgba.convert("RGB").quantize(16) if mode == "P" else rgba.convert(mode)


def save(image: Image.Image, kind: str, **options: Any) -> bytes:
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def tiff(array: Any, **options: Any) -> bytes:
    file = io.BytesIO()
    tifffile.imwrite(file, array, metadata=None, **options)
    return file.getvalue()


def png_chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png16(colour_type: int, image: Image.Image, extra: bytes = b"") -> bytes:
    rows = b"".join(b"\0" + row.tobytes() for row in (np.array(image, np.uint16) * 257).astype(">u2"))
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", WIDTH, HEIGHT, 16, colour_type, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + extra + png_chunk(b"IDAT", zlib.compress(rows)) + png_chunk(b"IEND", b"")


def exif(orientation: int, order: str) -> bytes:
    start = b"Exif\0\0" + (b"II" if order == "<" else b"MM")
    return start + struct.pack(order + "HIH HHI4s HHIHH I", 42, 8, 2, 271, 2, 4, b"Cam", 274, 3, 1, orientation, 0, 0)


def orientations() -> Iterator[Sample]:
    rgb = picture("RGB")
    for n in range(1, 9):
        for order, word in ("<", "little"), (">", "big"):
            name, data = f"turned-{n}-{word}", exif(n, order)
            yield name + ".jpg", save(rgb, "JPEG", exif=data, subsampling=0), JPEG
            yield name + ".png", save(rgb, "PNG", exif=data), 0
            yield name + ".webp", save(rgb, "WEBP", exif=data, lossless=True), 0
            yield name + ".tif", tiff(np.array(rgb), byteorder=order, extratags=[(274, "H", 1, n)]), 0
    plain, data = save(rgb, "PNG"), exif(6, ">")
    yield "turned-after-the-pixels.png", plain[:-12] + png_chunk(b"eXIf", data[6:]) + plain[-12:], 0
    for compressed in False, True:
        info = PngImagePlugin.PngInfo()
        info.add_text("Raw profile type exif", f"\nexif\n{len(data):8}\n{data.hex(chr(10), 36)}\n", compressed)
        yield f"turned-raw-profile-{int(compressed)}.png", save(rgb, "PNG", pnginfo=info), 0
    xmp = '<x:xmpmeta><rdf:Description tiff:Orientation="8"/></x:xmpmeta>'
    info = PngImagePlugin.PngInfo()
    info.add_itxt("XML:com.adobe.xmp", xmp)
    yield "turned-xmp.png", save(rgb, "PNG", pnginfo=info), 0
    yield "turned-xmp.webp", save(rgb, "WEBP", xmp=xmp.encode(), lossless=True), 0
    yield "turned-xmp.jpg", save(rgb, "JPEG", xmp=xmp.encode(), subsampling=0), JPEG
    yield "turned-exif-over-xmp.jpg", save(rgb, "JPEG", xmp=xmp.encode(), exif=data, subsampling=0), JPEG
    yield "turned-grey-progressive.jpg", save(picture("L"), "JPEG", exif=data, progressive=True), JPEG
    yield "turned-lossy-alpha.webp", save(picture("RGBA"), "WEBP", exif=data), LOSSY_WEBP
    yield "orientation-9.jpg", save(rgb, "JPEG", exif=exif(9, "<"), subsampling=0), JPEG
    yield "exif-cut-off.jpg", save(rgb, "JPEG", exif=data[:12], subsampling=0), JPEG


def transparency() -> Iterator[Sample]:
    rgba, grey, rgb = picture("RGBA"), picture("L"), picture("RGB")
    yield "alpha.png", save(rgba, "PNG"), 0
    yield "alpha-grey.png", save(picture("LA"), "PNG"), 0
    yield "alpha-16.png", png16(6, rgba), 0
    yield "alpha-grey-16.png", png16(4, picture("LA")), 0
    yield "alpha-palette.png", save(picture("P"), "PNG", transparency=bytes(range(0, 256, 20))), 0
    yield "key-grey.png", save(grey, "PNG", transparency=grey.getpixel((3, 3))), 0
    yield "key-1-bit.png", save(picture("1"), "PNG", transparency=0), 0
    yield "key-colour.png", save(rgb, "PNG", transparency=rgb.getpixel((3, 3))), 0
    yield "key.gif", save(picture("P"), "GIF", transparency=3), 0
    yield "alpha.webp", save(rgba, "WEBP", lossless=True), 0
    yield "alpha-lossy.webp", save(rgba, "WEBP"), LOSSY_WEBP
    yield "alpha.tif", save(rgba, "TIFF", compression="tiff_lzw"), 0
    yield "alpha-grey.tif", save(picture("LA"), "TIFF"), 0
    yield "alpha-16.tif", tiff(np.array(rgba, np.uint16) * 257, extrasamples=["unassalpha"]), 0
    # Pillow divides by alpha and multiplies again, which rounds twice.
    yield "alpha-premultiplied.tif", tiff(np.array(rgba.convert("RGBa")), extrasamples=["assocalpha"]), 1
    yield "unused-sample.tif", tiff(np.array(rgba), extrasamples=["unspecified"]), 0


def animations() -> Iterator[Sample]:
    rgb, inset = picture("RGB"), Image.new("RGBA", (WIDTH, HEIGHT))
    inset.paste(picture("RGBA").crop((8, 0, 17, 5)), (4, 2))
    more = {"save_all": True, "append_images": [ImageOps.flip(rgb)]}
    for kind in "GIF", "PNG", "TIFF":
        yield f"frames.{kind.lower()}", save(rgb, kind, **more), 0
    yield "frames.mpo", save(rgb, "MPO", subsampling=0, **more), JPEG
    yield "frames.webp", save(rgb, "WEBP", **more), LOSSY_WEBP
    yield "frames-inset.webp", save(inset, "WEBP", lossless=True, **more), 0
    for name, options in ("inset.gif", {}), ("inset-key.gif", {"transparency": 3}):
        gif = bytearray(save(picture("P"), "GIF", **options))
        struct.pack_into("<HH", gif, 6, WIDTH + 5, HEIGHT + 3)
        struct.pack_into("<HH", gif, gif.index(b",\0\0\0\0") + 1, 2, 1)
        yield name, bytes(gif), 0


def bmp(bits: int, pixels: bytes, header_size: int, compression: int = 0, after: bytes = b"") -> bytes:
    """Returns a BMP with some masks or colours after the first 40 bytes of its header."""
    info = struct.pack("<IiiHHIIiiII", header_size, WIDTH, HEIGHT, 1, bits, compression, len(pixels), 0, 0, 0, 0)
    info = (info + after).ljust(header_size, b"\0")
    return struct.pack("<2sIII", b"BM", 14 + len(info) + len(pixels), 0, 14 + len(info)) + info + pixels


def colours() -> Iterator[Sample]:
    for mode in "1", "L", "P", "RGB":
        for kind in "BMP", "GIF", "TIFF":
            yield f"mode-{mode}.{kind.lower()}", save(picture(mode), kind), 0
    bgra = picture("RGBA").tobytes("raw", "BGRA")
    yield "padded.bmp", bmp(32, bgra, 124), 0
    yield "alpha.bmp", bmp(32, bgra, 124, 3, struct.pack("<4I", 0xFF0000, 0xFF00, 0xFF, 0xFF000000)), 0
    yield "lossy.webp", save(picture("RGB"), "WEBP"), LOSSY_WEBP
    yield "fax.tif", save(picture("1"), "TIFF", compression="group4"), 0
    yield "fax-3.tif", save(picture("1"), "TIFF", compression="group3"), 0
    yield "fax-white-is-zero.tif", save(picture("1"), "TIFF", compression="group4", tiffinfo={262: 0}), 0
    yield "packed.tif", save(picture("RGB"), "TIFF", compression="packbits"), 0
    cmyk, predicted = picture("CMYK"), {"photometric": "separated", "compression": "zlib", "predictor": True}
    yield "cmyk.jpg", save(cmyk, "JPEG"), JPEG
    yield "cmyk.tif", save(cmyk, "TIFF", compression="tiff_lzw"), 1
    yield "cmyk-tiles.tif", tiff(np.array(cmyk), tile=(16, 16), **predicted), 1
    yield "cmyk-16.tif", tiff(np.array(cmyk, np.uint16) * 257, byteorder=">", rowsperstrip=3, **predicted), 1


def speckled(mode: str, width: int = 37, height: int = 21) -> Image.Image:
    """Returns noise beside flat colour, so that a JPEG has both long codes and runs of empty blocks."""
    pixels = np.random.default_rng(0).integers(0, 256, (height, width, len(mode)), np.uint8)
    pixels[:, 17:] = pixels[0, 0]
    return Image.frombytes(mode, (width, height), pixels.tobytes())


def cjpeg(image: Image.Image, options: str, scans: str = "") -> bytes:
    with tempfile.NamedTemporaryFile("w") as script:
        print(scans, file=script, flush=True)
        command = ["cjpeg", *options.split(), *(["-scans", script.name] if scans else [])]
        return subprocess.run(command, input=save(image, "PPM"), capture_output=True, check=True).stdout


def without(marker: bytes, jpeg: bytes) -> bytes:
    """Returns a JPEG with none of some segments before its first scan."""
    while 0 <= (at := jpeg.find(marker)) < jpeg.index(b"\xff\xda"):
        jpeg = jpeg[:at] + jpeg[at + 2 + int.from_bytes(jpeg[at + 2 : at + 4], "big") :]
    return jpeg


def rare_jpegs() -> Iterator[Sample]:
    """Yields those that Go's decoder refuses. Ours rounds as Pillow's does."""
    rgb, huffman, adobe = speckled("RGB"), b"\xff\xc4", b"\xff\xee"
    for blocks in 1, 2, 5:
        for sampling in "4:2:2", "4:2:0":
            file = save(rgb, "JPEG", progressive=True, subsampling=sampling, restart_marker_blocks=blocks)
            yield f"rare-restart-{blocks}-{sampling[2:].replace(':', '')}.jpg", file, 0
    yield "rare-restart-rows.jpg", cjpeg(rgb, "-progressive -restart 1"), 0
    yield "rare-restart-sequential.jpg", cjpeg(rgb, "-restart 2B", "0; 1 2;"), 0
    bands = "0 1 2: 0 0 0 2; 0: 1 9 0 2; 0: 10 63 0 2; 0: 1 63 2 1; 0: 1 63 1 0; 1: 1 63 0 0; 2: 1 63 0 0;"
    yield "rare-restart-bands.jpg", cjpeg(rgb, "-restart 3B", bands + "0 1 2: 0 0 2 1; 0 1 2: 0 0 1 0;"), 0
    options = {"progressive": True, "subsampling": 2, "restart_marker_blocks": 2}
    yield "rare-restart-turned.jpg", save(rgb, "JPEG", exif=exif(6, ">"), **options), 0
    cmyk = save(speckled("CMYK"), "JPEG", **options)
    transform = cmyk.index(b"Adobe") + 11
    yield "rare-restart-cmyk.jpg", cmyk, 0
    yield "rare-restart-ycck.jpg", cmyk[:transform] + b"\2" + cmyk[transform + 1 :], 0
    yield "rare-unmarked-cmyk.jpg", without(adobe, save(speckled("CMYK"), "JPEG")), 0
    for sampling in "2x2,1x1,1x2", "2x2,2x1,1x1", "1x1,2x2,2x2", "2x1,1x2,1x1", "3x1", "1x4", "4x1,2x1,1x1":
        yield f"rare-sampling-{sampling}.jpg", cjpeg(rgb, f"-sample {sampling}"), 0
        yield f"rare-sampling-{sampling}-progressive.jpg", cjpeg(rgb, f"-sample {sampling} -progressive"), 0
    odd = "-sample 2x2,1x1,2x1"
    yield "rare-sampling-narrow.jpg", cjpeg(speckled("RGB", 4, 9), odd), 0
    yield "rare-sampling-16-bit-tables.jpg", cjpeg(rgb, odd + " -quality 3"), 0
    yield "rare-sampling-rgb.jpg", cjpeg(rgb, "-rgb " + odd), 0
    yield "rare-sampling-unmarked-rgb.jpg", without(adobe, cjpeg(rgb, "-rgb " + odd)), 0
    yield "rare-sampling-grey.jpg", cjpeg(rgb, "-grayscale -sample 3x3"), 0
    webcam = without(huffman, save(rgb, "JPEG", quality=98, subsampling=1, restart_marker_rows=1))
    yield "rare-webcam.jpg", webcam, 0
    padded = webcam.replace(b"JFIF", b"AVI1").replace(b"\xff\xd0", b"\0\0\xff\xff\xd0") + bytes(9)
    yield "rare-webcam-padded.jpg", padded, 0
    yield "rare-webcam-grey.jpg", without(huffman, save(speckled("L"), "JPEG")), 0


def shown(file: bytes) -> bytes:
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGBA")
    flat = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return save(Image.frombytes("RGB", flat.size, flat.convert("RGB").tobytes()), "PNG")


def main() -> None:
    with zipfile.ZipFile("samples.zip", "w") as archive:
        for group in orientations, transparency, animations, colours, rare_jpegs:
            for name, file, tolerance in group():
                entry = zipfile.ZipInfo(name)
                entry.comment = str(tolerance).encode()
                archive.writestr(entry, file, zipfile.ZIP_DEFLATED)
                archive.writestr(zipfile.ZipInfo(name + ".want"), shown(file))


if __name__ == "__main__":
    main()
