// Recurrent layers and their cells. A layer is a scan over its sequence.

#include <algorithm>

#include "frit/frontend/ops/scan.h"
#include "frit/frontend/ops/support.h"

namespace frit::aten {
namespace {

// The hidden state, and for an LSTM the cell state after it.
using State = Values;
// Takes the input and the hidden state, each already through its linear layer.
using Cell = State (*)(Value from_input, Value from_hidden, const State& state);

Value Gate(Value gates, int64_t index, const State& state) {
  const Size width = state.back().dim(-1);
  return SliceAxis(gates, -1, index * width, width);
}

// The composite, whose gradient reads only its result and cannot overflow.
Value Logistic(Value x) { return Call(x.module(), "aten.sigmoid.default", {x}); }

State LstmCell(Value from_input, Value from_hidden, const State& state) {
  Require(state.size() == 2, "needs a hidden state and a cell state");
  const Value gates = from_input + from_hidden;
  const Value cell = Logistic(Gate(gates, 1, state)) * state[1] +
                     Logistic(Gate(gates, 0, state)) * Tanh(Gate(gates, 2, state));
  return {Logistic(Gate(gates, 3, state)) * Tanh(cell), cell};
}

State GruCell(Value from_input, Value from_hidden, const State& state) {
  const Value reset = Logistic(Gate(from_input, 0, state) + Gate(from_hidden, 0, state));
  const Value keep = Logistic(Gate(from_input, 1, state) + Gate(from_hidden, 1, state));
  const Value fresh = Tanh(Gate(from_input, 2, state) + reset * Gate(from_hidden, 2, state));
  return {fresh + keep * (state[0] - fresh)};
}

State TanhCell(Value from_input, Value from_hidden, const State&) {
  return {Tanh(from_input + from_hidden)};
}

State ReluCell(Value from_input, Value from_hidden, const State&) {
  return {Call(from_input.module(), "aten.relu.default", {from_input + from_hidden})};
}

Value Linear(Value x, Value weight, Value bias) {
  return Call(x.module(), "aten.linear.default", {x, weight, bias});
}

State InitialState(const Op& op) {
  State state = op["hx"].Is<Value>() ? State{op["hx"].value()} : op["hx"].values();
  Require(!state.empty(), "needs a hidden state");
  return state;
}

Value Entry(Value x, int64_t index) {
  return Reshape(SliceAxis(x, 0, index, 1), Spliced(x.sizes(), 0, 1, {}));
}

Value Stack(Values entries) {
  for (Value& entry : entries) entry = Unsqueeze(entry, 0);
  return Join(std::move(entries), 0);
}

template <Cell kCell>
Values OneStep(const Op& op) {
  const State state = InitialState(op);
  return kCell(Linear(op["input"].value(), op["w_ih"].value(), op["b_ih"].value()),
               Linear(state[0], op["w_hh"].value(), op["b_hh"].value()), state);
}

struct LayerWeights {
  Value input, hidden, input_bias, hidden_bias, projection;
};

// Each layer and direction has two weights, then any biases, and then any projection.
LayerWeights WeightsOf(const Op& op, int64_t index, int64_t count) {
  const Values& all = op["params"].values();
  const int64_t usual = Flag(op, "has_biases") ? 4 : 2;
  const int64_t each = std::ssize(all) / count;
  Require(each * count == std::ssize(all) && (each == usual || each == usual + 1), all.size(),
          " weights do not fit its layers");
  const Value* own = all.data() + index * each;
  return {own[0], own[1], usual == 4 ? own[2] : Value(), usual == 4 ? own[3] : Value(),
          each > usual ? own[usual] : Value()};
}

// x is [time, batch, features]. Leaves the last state in `state`.
Value RunLayer(const Op& op, Cell cell, Value x, const LayerWeights& weights, bool backwards,
               State& state) {
  ScanValues operands{.carried = state,
                      .sequences = {Linear(x, weights.input, weights.input_bias)},
                      .invariants = {weights.hidden, weights.hidden_bias, weights.projection}};
  std::erase(operands.invariants, Value());
  state = Scan(operands, backwards, op.location(), [&](const ScanValues& step) {
    const Value bias = weights.hidden_bias ? step.invariants[1] : Value();
    Values next =
        cell(step.sequences[0], Linear(step.carried[0], step.invariants[0], bias), step.carried);
    if (weights.projection) next[0] = Linear(next[0], step.invariants.back(), {});
    next.push_back(next[0]);
    return next;
  });
  const Value outputs = state.back();
  state.pop_back();
  return outputs;
}

template <Cell kCell>
Values Layers(const Op& op) {
  Value x = op["input"].value();
  const State initial = InitialState(op);
  const int64_t layers = op["num_layers"].integer();
  const int64_t directions = Flag(op, "bidirectional") ? 2 : 1;
  Require(x.rank() == 3, "the input must have 3 axes, not ", x);
  Require(layers > 0 && layers <= std::ssize(op["params"].values()), "cannot have ", layers,
          " layers");
  if (Flag(op, "batch_first")) x = SwapAxes(x, 0, 1);
  Require(x.dim(0) > 0, "the sequence is empty");
  if (Flag(op, "train") && op["dropout"].real() != 0 && layers > 1) {
    Unsupported("dropout between the layers is not implemented");
  }

  std::vector<Values> last_states(initial.size());
  for (int64_t layer = 0; layer < layers; ++layer) {
    Values outputs;
    for (int64_t direction = 0; direction < directions; ++direction) {
      const int64_t index = layer * directions + direction;
      State state;
      for (Value part : initial) state.push_back(Entry(part, index));
      const LayerWeights weights = WeightsOf(op, index, layers * directions);
      outputs.push_back(RunLayer(op, kCell, x, weights, direction == 1, state));
      for (size_t part = 0; part < state.size(); ++part) last_states[part].push_back(state[part]);
    }
    x = Join(std::move(outputs), 2);
  }
  Values results = {Flag(op, "batch_first") ? SwapAxes(x, 0, 1) : x};
  std::ranges::transform(last_states, std::back_inserter(results), Stack);
  return results;
}

template <Cell kCell>
void DefineRecurrent(std::string_view name, std::string_view state_type) {
  Define(absl::StrCat(name, ".input(Tensor input, ", state_type,
                      " hx, Tensor[] params, bool has_biases, int num_layers, float dropout, "
                      "bool train, bool bidirectional, bool batch_first)"),
         Layers<kCell>);
  Define(absl::StrCat(name, "_cell.default(Tensor input, ", state_type,
                      " hx, Tensor w_ih, Tensor w_hh, Tensor? b_ih=None, Tensor? b_hh=None)"),
         OneStep<kCell>);
}

const bool kRegistered = [] {
  DefineRecurrent<LstmCell>("lstm", "Tensor[]");
  DefineRecurrent<GruCell>("gru", "Tensor");
  DefineRecurrent<TanhCell>("rnn_tanh", "Tensor");
  DefineRecurrent<ReluCell>("rnn_relu", "Tensor");
  return true;
}();

}  // namespace
}  // namespace frit::aten
