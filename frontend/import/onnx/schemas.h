#pragma once

#include "onnx/defs/schema.h"

// The inputs, outputs and attributes of each version of each op.
namespace frit::onnx_import {

// The newest opset that Frit reads. A later one is refused whole, since there is no telling which
// ops it changes.
int NewestOpset();

bool IsStandard(std::string_view domain);
// With its domain, unless that is ONNX's own.
std::string FullName(const onnx::NodeProto& node);

// The version of one of ONNX's ops that `opset` has. Null if there is none.
const onnx::OpSchema* StandardSchema(const onnx::NodeProto& node, int opset);
// The schema of an op that no opset has, but that ONNX Runtime's optimiser or an old exporter
// writes. Null if there is none.
const onnx::OpSchema* UnofficialSchema(const onnx::NodeProto& node);

}  // namespace frit::onnx_import
