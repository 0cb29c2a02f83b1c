#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "frit/compiler/create_model.h"
#include "frit/ir/core/specialize.h"
#include "frit/ir/reference/evaluate.h"
#include "frit/tests/targets.h"

namespace frit {

// Parses the text again for each variant, with the call's sizes as hints.
inline ModelEntry EntryOfText(std::string name, std::string text) {
  const auto load = [text = std::move(text)](const frontend::LoadOptions& options) {
    return EntryOfProgram(Parse(text)).load(options);
  };
  return {std::move(name), load};
}

// Elements that differ from each other, and from one shape to the next.
inline Tensor Ramp(Shape shape) {
  Tensor tensor({DType::kF32, std::move(shape)});
  const int64_t count = tensor.num_elements();
  for (int64_t index = 0; index < count; ++index)
    tensor.Set(index, (index * 7 + count) % 23 / 16.0 - 0.5);
  return tensor;
}

inline Tensor Int(int64_t value) { return Tensor::Full({DType::kI64, {}}, value); }

// Holds a call to the interpreter's evaluation of the program, which updates `state`.
inline void ExpectRight(Session& session, const frontend::Program& program, const Tensors& inputs,
                        EvaluationState& state, std::string_view entry = "") {
  const Ints values = SymbolValuesFor(program.module(), inputs);
  const std::unique_ptr<Module> plain = Specialize(*WithHints(program.module(), values), values);
  const Tensors expected = Evaluate(*plain, inputs, state);
  const Tensors outputs = OrThrow(OrThrow(session.Bind(inputs, entry))->AllocateOutputs());
  OrThrow(session.Run(inputs, outputs, entry));
  ASSERT_EQ(outputs.size(), expected.size());
  for (size_t index = 0; index < outputs.size(); ++index) {
    EXPECT_EQ(FindMismatch(outputs[index], expected[index], ToleranceFor(*plain)), std::nullopt)
        << "at " << ToString(values);
  }
  for (const auto& [name, value] : state.parameters) {
    EXPECT_EQ(FindMismatch(OrThrow(session.GetParameter(name)), value, ToleranceFor(*plain)),
              std::nullopt)
        << name << " at " << ToString(values);
  }
}

inline void ExpectRight(Session& session, const frontend::Program& program, const Tensors& inputs,
                        std::string_view entry = "") {
  EvaluationState state;
  ExpectRight(session, program, inputs, state, entry);
}

inline std::string TemporaryFile(std::string_view name) {
  return absl::StrCat(testing::TempDir(), "/", name);
}

}  // namespace frit
