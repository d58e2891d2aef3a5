"""What the report and the review's page share."""

import base64
import io
from typing import Any

import jinja2
from PIL import Image

from pu_lightning.data.decoding import within_our_limit
from pu_lightning.data.images import Images
from pu_lightning.model.preprocessing import Preprocessing


def picture_of(images: Images, row: int, preprocessing: Preprocessing, side: int) -> Image.Image | None:
    """An embedding has none."""
    if preprocessing.embedding_width:
        return None
    return within_our_limit(lambda: preprocessing.show(images.read([row])[0], side))


def data_uri(image: Image.Image) -> str:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=85 if max(image.size) > 100 else 97)  # Tiny images are enlarged, flaws and all.
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(loader=jinja2.PackageLoader("pu_lightning.results", "."), autoescape=True)
    environment.filters |= {
        "data_uri": data_uri,
        "whole": "{:,.0f}".format,
        "percent": "{:.0%}".format,
        "short": "{:.3g}".format,
    }
    return environment.get_template(template).render(**values)
