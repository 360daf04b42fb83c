"""What an OME description says of the microscope that took a picture."""

from xml.dom import minidom

from lpdip.io.picture import Picture
from lpdip.io.stacks import MICROMETRES

# Refractive indices, by OME's names for immersion media.
MEDIA = {"Oil": 1.515, "Glycerol": 1.47, "Water": 1.333, "WaterDipping": 1.333, "Air": 1.0}


def optics_of(picture: Picture, channel: int) -> dict[str, float]:
    """Those of `na`, `index` and one channel's `wavelength`, in micrometres, that the file gives.

    Raises
    ------
    ValueError
        If the file says that the microscope was not a widefield one.
    """
    if picture.origin.kind != "ome":
        return {}
    tree = minidom.parseString(picture.origin.description)
    image = _all(tree, "Image")[picture.origin.images[0]]
    channels, objectives = _all(image, "Channel"), _all(tree, "Objective")
    # The file may list several Channel elements for each of the picture's channels.
    light = channels[channel * len(channels) // picture.channels] if channels else None
    setting = next(iter(_all(image, "ObjectiveSettings")), None)
    if setting or len(objectives) > 1:
        objectives = [each for each in objectives if _get(each, "ID") == _get(setting, "ID")]
    objective = next(iter(objectives), None)
    if (mode := _get(light, "AcquisitionMode")) not in ("", "WideField", "Other"):
        raise ValueError(
            f"the file's microscope is {mode}, not widefield: measure its blur on beads"
        )
    medium = MEDIA.get(_get(setting, "Medium")) or MEDIA.get(_get(objective, "Immersion"))
    unit = MICROMETRES.get(_get(light, "EmissionWavelengthUnit") or "nm", 0)
    found = {
        "na": float(_get(objective, "LensNA") or 0),
        "index": float(_get(setting, "RefractiveIndex") or medium or 0),
        "wavelength": float(_get(light, "EmissionWavelength") or 0) * unit,
    }
    return {name: value for name, value in found.items() if value}


def _all(node: minidom.Document | minidom.Element, name: str) -> list[minidom.Element]:
    return list(node.getElementsByTagNameNS("*", name))


def _get(element: minidom.Element | None, attribute: str) -> str:
    return element.getAttribute(attribute) if element else ""
