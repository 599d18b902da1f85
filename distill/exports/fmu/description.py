"""Writes an FMU's modelDescription.xml."""

import json
from collections.abc import Mapping, Sequence
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from distill.exports.fmu.variables import Variable, as_xml_text

_TOOL = "gp-distill"
_CAPABILITIES = {
    "canNotUseMemoryManagementFunctions": "true",
    "canGetAndSetFMUstate": "true",
    "canSerializeFMUstate": "true",
    "providesDirectionalDerivative": "true",
}
_INTERFACES: dict[str, dict[str, str]] = {
    "ModelExchange": {},
    "CoSimulation": {"canHandleVariableCommunicationStepSize": "true"},
}


def model_description(
    name: str, identifier: str, guid: str, variables: Sequence[Variable], facts: Mapping[str, Any]
) -> bytes:
    """Return the XML. `facts`, such as the constraints, go into a vendor's annotation as JSON."""
    root = Element(
        "fmiModelDescription",
        fmiVersion="2.0",
        modelName=as_xml_text(name),
        guid=guid,
        description="The mean and the standard deviation of a distilled Gaussian process",
        generationTool=_TOOL,
        variableNamingConvention="flat",
        numberOfEventIndicators="0",
    )
    for tag, own in _INTERFACES.items():
        interface = SubElement(root, tag, {"modelIdentifier": identifier} | own | _CAPABILITIES)
        SubElement(SubElement(interface, "SourceFiles"), "File", name=f"{identifier}.c")
    if enumerations := [(i, one) for i, one in enumerate(variables) if one.type == "Enumeration"]:
        types = SubElement(root, "TypeDefinitions")
        for i, variable in enumerations:
            simple = SubElement(types, "SimpleType", name=_type_name(i, variables))
            items = SubElement(simple, "Enumeration")
            for level, number in variable.levels.items():
                SubElement(items, "Item", name=level, value=str(number))
    SubElement(SubElement(root, "LogCategories"), "Category", name="logStatusError")
    SubElement(root, "DefaultExperiment", startTime="0", stopTime="1")
    tool = SubElement(SubElement(root, "VendorAnnotations"), "Tool", name=_TOOL)
    SubElement(tool, "Metadata").text = json.dumps(facts)
    SubElement(root, "ModelVariables").extend(_element(i, variables) for i in range(len(variables)))
    structure = SubElement(root, "ModelStructure")
    for tag in ("Outputs", "InitialUnknowns"):
        unknowns = SubElement(structure, tag)
        for index, variable in enumerate(variables, 1):
            if variable.causality == "output":  # With no `dependencies`, it depends on every input.
                SubElement(unknowns, "Unknown", index=str(index))
    indent(root)
    return bytes(tostring(root, encoding="UTF-8", xml_declaration=True))


def _element(position: int, variables: Sequence[Variable]) -> Element:
    variable = variables[position]
    element = Element(
        "ScalarVariable",
        name=variable.name,
        valueReference=str(position),
        causality=variable.causality,
        variability="continuous" if variable.is_continuous else "discrete",
    )
    if variable.description:
        element.set("description", as_xml_text(variable.description))
    attributes = {key: repr(value) for key, value in variable.attributes.items()}
    if variable.type == "Enumeration":
        attributes["declaredType"] = _type_name(position, variables)
    SubElement(element, variable.type, attributes)
    return element


def _type_name(position: int, variables: Sequence[Variable]) -> str:
    """Name an input's enumeration. FMI wants that to differ from every variable's name."""
    name = f"levels_of_input_{position}"
    while any(variable.name == name for variable in variables):
        name += "_"
    return name
