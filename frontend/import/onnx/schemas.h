#pragma once

#include "onnx/defs/schema.h"

// The inputs, outputs and attributes of each version of each op.
namespace frit::onnx_import {

// Nothing says which ops a later opset changes, so all of it is refused.
int NewestOpset();

bool IsStandard(std::string_view domain);
// With its domain, unless that is ONNX's own.
std::string FullName(const onnx::NodeProto& node);

// The version of one of ONNX's ops that `opset` has. Null if there is none.
const onnx::OpSchema* StandardSchema(const onnx::NodeProto& node, int opset);
// Of an op that no opset has, but that ONNX Runtime's optimiser or an old export writes. Or null.
const onnx::OpSchema* UnofficialSchema(const onnx::NodeProto& node);

}  // namespace frit::onnx_import
