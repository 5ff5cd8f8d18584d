"""Images, drawn afresh for the model: upright, scaled down, and without their metadata."""

import io

from PIL import Image, ImageOps

from webapp.files.contents import MAX_PIXELS, Contents, Unreadable

Image.MAX_IMAGE_PIXELS = None  # Ours is checked before any pixel is read.
_FORMATS = ("JPEG", "PNG", "GIF", "WEBP", "AVIF", "BMP", "TIFF")
_LONGEST_SIDE = 1568
_THUMBNAIL_SIDE = 320
_LARGEST_PNG = 500_000
_TOKENS = 1000


def read_image(data: bytes) -> Contents:
    image: Image.Image = Image.open(io.BytesIO(data), formats=_FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise Unreadable(
            f"has {image.width:,} by {image.height:,} pixels, and the limit is "
            f"{MAX_PIXELS // 10**6} megapixels"
        )
    if image.format == "TIFF" and getattr(image, "is_animated", False):
        raise Unreadable("has several pages. Attach each as an image of its own")
    is_photo = image.format in ("JPEG", "MPO")
    media_type = "image/jpeg" if is_photo else Image.MIME[image.format or ""]
    image.draft(None, (_LONGEST_SIDE, _LONGEST_SIDE))
    ImageOps.exif_transpose(image, in_place=True)
    image = _redrawn(image)
    # Small print in a screenshot stays sharp as a PNG.
    picture = None if is_photo else _saved(image, "PNG")
    if picture is None or len(picture) > _LARGEST_PNG:
        picture = _saved(image, "JPEG")
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    thumbnail = _saved(image, "JPEG")
    return Contents("image", media_type, tokens=_TOKENS, picture=picture, thumbnail=thumbnail)


def _redrawn(image: Image.Image) -> Image.Image:
    """On a new white sheet, which has no metadata and shows dark lines on a clear ground."""
    if image.mode.startswith("I"):  # Converting 16 bits as they are would clip them to white.
        image = image.convert("I").point(lambda value: value / 256).convert("L")
    mode = "RGBA" if image.has_transparency_data else "RGB"
    if image.mode != mode:
        image = image.convert(mode)
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE), Image.Resampling.LANCZOS)
    sheet = Image.new("RGB", image.size, "white")
    sheet.paste(image, mask=image if mode == "RGBA" else None)
    return sheet


def _saved(image: Image.Image, kind: str) -> bytes:
    image.save(saved := io.BytesIO(), kind, quality=85)
    return saved.getvalue()
