// RNN, GRU and LSTM, as scans over their steps.

#include <algorithm>

#include "absl/strings/ascii.h"
#include "frit/frontend/import/onnx/node.h"
#include "frit/frontend/ops/scan.h"

namespace frit::onnx_import {
namespace {

bool IsBatchFirst(const Node& node) { return node["layout"].boolean(); }

class Layer {
 public:
  Layer(const Node& node, int64_t direction, bool is_reversed)
      : node_(node),
        direction_(direction),
        is_reversed_(is_reversed),
        hidden_(node.in(2).size(-1)) {}

  // The outputs as [steps, batch, hidden], and then the last hidden state and any cell state.
  Values Run(Value x) const {
    const Value bias = Own(3);
    const Size width = node_.in(1).dim(1);
    const Value inputs =
        node_.Call("linear.default", {x, Own(1), bias ? SliceAxis(bias, 0, 0, width) : bias});
    const Value zeros = Fill(node_.module, {x.dim(1), hidden_}, 0, x.dtype());
    const Value recurrent_bias = bias ? SliceAxis(bias, 0, width, width) : bias;
    const Value peepholes = Own(7);
    aten::ScanValues operands{.carried = {State(5, zeros)},
                              .sequences = {inputs},
                              .invariants = {Own(2), recurrent_bias, peepholes}};
    std::erase(operands.invariants, Value());
    if (node_.op_type == "LSTM") operands.carried.push_back(State(6, zeros));
    const Value lengths =
        node_.optional(4) ? aten::Along(Cast(node_.in(4), DType::kI64), 0, 2) : Value();
    if (lengths) operands.sequences.push_back(Less(aten::Positions(x, 0), lengths));

    const Location& location = inputs.producer()->location();
    Values results =
        aten::Scan(operands, is_reversed_, location, [&](const aten::ScanValues& step) {
          const Weights weights = {step.invariants[0], bias ? step.invariants[1] : Value(),
                                   peepholes ? step.invariants.back() : Value()};
          Values next = Step(step.sequences[0], weights, step.carried);
          const Value output = lengths ? Select(step.sequences[1], next[0], 0) : next[0];
          for (size_t part = 0; lengths && part < next.size(); ++part) {
            next[part] = Select(step.sequences[1], next[part], step.carried[part]);
          }
          next.push_back(output);
          return next;
        });
    std::ranges::rotate(results, results.end() - 1);
    // As in ONNX Runtime, an empty sequence ends in zeros.
    for (size_t part = 1; lengths && part < results.size(); ++part) {
      results[part] = Select(Greater(lengths, 0), results[part], 0);
    }
    return results;
  }

 private:
  // Those that each step reads. The last two may be null.
  struct Weights {
    Value recurrence, bias, peepholes;
  };

  // This direction's part of an input, or null.
  Value Own(size_t input, int64_t axis = 0) const {
    return node_.optional(input) ? node_.Call("select.int", {node_.in(input), axis, direction_})
                                 : Value();
  }

  Value State(size_t input, Value zeros) const {
    return node_.optional(input) ? Own(input, IsBatchFirst(node_) ? 1 : 0) : zeros;
  }

  Value Part(Value x, int64_t axis, int64_t first, int64_t count = 1) const {
    return x ? aten::Narrow(x, axis, first * hidden_, count * hidden_) : x;
  }

  // Applies this direction's activation number `index`. `usual` has the default activations, and so
  // also says how many a direction has.
  Value Activate(Value x, size_t index, const Strings& usual) const {
    const bool is_given = !node_["activations"].is_none();
    const Strings& names = is_given ? node_["activations"].strings() : usual;
    if (is_given) index += direction_ * usual.size();
    Require(index < names.size(), "it has too few activations");
    const std::string name = absl::AsciiStrToLower(names[index]);
    if (name != "relu" && name != "tanh" && name != "sigmoid" && name != "softplus") {
      Unsupported("the activation ", names[index], " is not supported");
    }
    return node_.Call(name + ".default", {x});
  }

  Value Gate(Value x, size_t index, const Strings& usual) const {
    const Argument& clip = node_["clip"];
    return Activate(clip.is_none() ? x : Min(Max(x, -clip.real()), clip.real()), index, usual);
  }

  Values Step(Value x, const Weights& weights, const Values& state) const {
    const Value h = state[0];
    const auto recur = [&](Value from, int64_t first, int64_t count) {
      return node_.Call("linear.default", {from, Part(weights.recurrence, 0, first, count),
                                           Part(weights.bias, 0, first, count)});
    };
    if (node_.op_type == "RNN") return {Gate(x + recur(h, 0, 1), 0, {"tanh"})};
    if (node_.op_type == "GRU") {
      const Strings usual = {"sigmoid", "tanh"};
      const Value gates = Gate(Part(x, 1, 0, 2) + recur(h, 0, 2), 0, usual);
      const Value update = Part(gates, 1, 0);
      const Value reset = Part(gates, 1, 1);
      const Value past =
          node_["linear_before_reset"].boolean() ? reset * recur(h, 2, 1) : recur(reset * h, 2, 1);
      return {(1 - update) * Gate(Part(x, 1, 2) + past, 1, usual) + update * h};
    }
    // The gates are input, output, forget and cell.
    const Strings usual = {"sigmoid", "tanh", "tanh"};
    const Value gates = x + recur(h, 0, 4);
    const auto gate = [&](int64_t index, Value cell) {
      const Value sum = Part(gates, 1, index);
      return Gate(weights.peepholes ? sum + Part(weights.peepholes, 0, index) * cell : sum, 0,
                  usual);
    };
    const Value input = gate(0, state[1]);
    const Value forget = node_["input_forget"].boolean() ? 1 - input : gate(2, state[1]);
    const Value cell = forget * state[1] + input * Gate(Part(gates, 1, 3), 1, usual);
    return {gate(1, cell) * Activate(cell, 2, usual), cell};
  }

  const Node& node_;
  int64_t direction_;
  bool is_reversed_;
  int64_t hidden_;
};

Items Recurrent(const Node& node) {
  const Value x = IsBatchFirst(node) ? SwapAxes(node.in(0), 0, 1) : node.in(0);
  const std::string& direction = node["direction"].string();
  Require(direction == "forward" || direction == "reverse" || direction == "bidirectional",
          "unknown direction '", direction, "'");
  std::vector<Values> runs = {Layer(node, 0, direction == "reverse").Run(x)};
  if (direction == "bidirectional") runs.push_back(Layer(node, 1, true).Run(x));
  Items outputs;
  for (size_t output = 0; output < runs[0].size(); ++output) {
    Values parts;
    for (const Values& run : runs) parts.push_back(run[output]);
    // The directions come just before the batch.
    const Value joined = node.Call("stack.default", {parts, -3});
    outputs.emplace_back(IsBatchFirst(node) ? aten::MoveAxes(joined, joined.rank() - 2, 0)
                                            : joined);
  }
  return outputs;
}

const bool kRegistered = (DefineMany("RNN GRU LSTM", Recurrent), true);

}  // namespace
}  // namespace frit::onnx_import
