// If, Loop and Scan: as nested blocks where shapes allow, and otherwise decided at compile time.

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "frit/frontend/import/onnx/node.h"

namespace frit::onnx_import {
namespace {

Values TensorsOf(const Items& items) {
  Values values;
  for (const Item& item : items) {
    if (item.has_four_bits) Unsupported("the dtype int4 is not supported for a block's result");
    values.push_back(item.AsTensor());
  }
  return values;
}

const Subgraph& GraphOf(const Node& node, std::string_view name) {
  const auto found = node.graphs.find(name);
  Require(found != node.graphs.end(), "'", name, "' is missing");
  return found->second;
}

// `fill` gets the block's inputs for `carried` and for `invariants`, and returns its results.
Block* NewBlock(const Node& node, const Values& carried, const Values& invariants,
                const std::function<Values(const Values&, const Values&)>& fill) {
  Block& block = node.module.NewBlock();
  Values own_carried;
  Values own_invariants;
  for (Value value : carried) own_carried.push_back(block.AddInput(value.symbolic_type()));
  for (Value value : invariants) {
    node.known.Link(own_invariants.emplace_back(block.AddInput(value.symbolic_type())), value);
  }
  const InsertionScope scope(block);
  const absl::Cleanup restore = [&, outer = std::exchange(node.block, &block)] {
    node.block = outer;
  };
  block.SetResults(fill(own_carried, own_invariants));
  return &block;
}

Items ItemsOf(const Values& values) { return {values.begin(), values.end()}; }

Items IfAsBlocks(const Node& node, const Subgraph& then, const Subgraph& otherwise) {
  Values operands = then.captured;
  std::ranges::copy(otherwise.captured, std::back_inserter(operands));
  const auto branch = [&](const Subgraph& graph, size_t first) {
    return NewBlock(node, {}, operands, [&](const Values&, const Values& inputs) {
      return TensorsOf(graph.build({}, Values(inputs.begin() + first, inputs.end())));
    });
  };
  return ItemsOf(node.module
                     .Create(GetOp(kIf), {node.in(0), operands},
                             {branch(then, 0), branch(otherwise, then.captured.size())})
                     .results());
}

// First tries to import the node as nested blocks. If that fails, as when the blocks' shapes
// differ, it calls `decide`, which needs the node's inputs at compile time.
Items BlocksOrElse(const std::function<Items()>& as_blocks, const std::function<Items()>& decide) {
  absl::StatusOr<Items> outputs = Guard(as_blocks);
  if (outputs.ok()) return *std::move(outputs);
  try {
    return decide();
  } catch (const Error& error) {
    throw error.Within(absl::StrCat("it cannot be left to run time (", outputs.status().message(),
                                    "), nor decided now"));
  }
}

Items If(const Node& node) {
  const Subgraph& then = GraphOf(node, "then_branch");
  const Subgraph& otherwise = GraphOf(node, "else_branch");
  const auto decide = [&] {
    // A condition from data is read as a size, so each branch gets a compilation of its own.
    const bool is_decided = node.known_sizes.Decide(node.in(0)).has_value();
    const Subgraph& taken =
        (is_decided ? node.SizeIn(0) : ReadSize(node.in(0), 0, 1)) != 0 ? then : otherwise;
    return taken.build({}, taken.captured);
  };
  if (node.NumberIn(0) || node.known_sizes.FollowsFromSizes(node.in(0))) return decide();
  return BlocksOrElse([&] { return IfAsBlocks(node, then, otherwise); }, decide);
}

// The body takes the iteration, the condition and the carried values. It returns the last two, and
// then its scan outputs.
Items RunBody(const Subgraph& body, const Items& inputs, const Values& captures) {
  Items outputs = body.build(inputs, captures);
  Require(outputs.size() + 1 >= inputs.size(), "its body has too few outputs");
  return outputs;
}

Value ConditionOf(const Node& node) {
  return node.optional(1) ? node.in(1) : Fill(node.module, {}, true, DType::kBool);
}

// The loop carries the iteration, the condition, the node's own values, and then `rows`: a tensor
// for each scan output that is wanted, with a row for each step.
class LoopAsBlocks {
 public:
  LoopAsBlocks(const Node& node, const Subgraph& body)
      : node_(node), body_(body), invariants_(body.captured) {
    carried_ = {Fill(node.module, {}, 0, DType::kI64), ConditionOf(node)};
    std::ranges::copy(TensorsOf({node.inputs.begin() + 2, node.inputs.end()}),
                      std::back_inserter(carried_));
    invariants_.push_back(node.optional(0)
                              ? Reshape(node.in(0), {})
                              : Fill(node.module, {}, Scalar::Highest(DType::kI64), DType::kI64));
  }

  Items Build() const {
    Values rows;
    if (node_.wants_output.size() + 2 > carried_.size()) {
      // This block is unused. It shows the types of the rows.
      const Block& trial =
          *NewBlock(node_, carried_, invariants_,
                    [&](const Values& values, const Values& fixed) { return Step(values, fixed); });
      const Size count = CountSteps(trial);
      for (auto row = trial.results().begin() + std::ssize(carried_); row != trial.results().end();
           ++row)
        rows.push_back(
            Fill(node_.module, aten::Joined(Sizes{count}, row->sizes()), 0, row->dtype()));
    }
    const Values results = Run(rows).results();
    return {results.begin() + 2, results.end()};
  }

 private:
  // The next carried values, and then the scan outputs.
  Values Step(const Values& values, const Values& fixed) const {
    Values next =
        TensorsOf(RunBody(body_, {values.begin(), values.begin() + std::ssize(carried_)}, fixed));
    next[0] = Reshape(next[0], values[1].sizes());
    next.insert(next.begin(), values[0] + 1);
    return next;
  }

  // If a condition may stop the loop, it is run once only to count its steps.
  Size CountSteps(const Block& step) const {
    const auto is_true = [&](Value condition) {
      const std::optional<Tensor> known = node_.known.Find(condition);
      return known && known->Get(0).AsInt() != 0;
    };
    const Value next = step.results()[1];
    const Op* copy = next.ProducerIf(kIdentity);
    const bool stays = is_true(next) || (copy ? copy->operand(0) : next) == step.inputs()[1];
    if (node_.optional(0) && (!node_.optional(1) || (is_true(node_.in(1)) && stays)))
      return Max(node_.SizeIn(0), 0);
    const Op& counting = Run({});
    if (counting.HasWithin(kRandom))
      Unsupported("its steps cannot be counted, since it draws random numbers");
    return ReadSize(counting.result(0), 0);
  }

  const Op& Run(const Values& rows) const {
    Values carried = carried_;
    carried.insert(carried.end(), rows.begin(), rows.end());
    Block* test =
        NewBlock(node_, carried, invariants_, [&](const Values& values, const Values& fixed) {
          const Value has_turns_left = Less(values[0], fixed.back());
          return Values{node_.optional(1) ? has_turns_left & values[1] : has_turns_left};
        });
    Block* step =
        NewBlock(node_, carried, invariants_, [&](const Values& values, const Values& fixed) {
          Values next = Step(values, fixed);
          next.resize(carried.size());
          for (size_t index = carried_.size(); index < next.size(); ++index)
            next[index] = Scatter(values[index], {values[0]}, {0}, next[index], "assign");
          return next;
        });
    return node_.module.Create(GetOp(kLoop), {carried, invariants_}, {test, step});
  }

  const Node& node_;
  const Subgraph& body_;
  Values carried_;
  Values invariants_;
};

// Appends each of `outputs` from `first` on to its own list.
void Collect(const Items& outputs, size_t first, std::vector<Values>& lists) {
  lists.resize(outputs.size() - first);
  for (size_t index = 0; index < lists.size(); ++index) {
    lists[index].push_back(outputs[first + index].AsTensor());
  }
}

Items LoopUnrolled(const Node& node, const Subgraph& body) {
  const int64_t limit = node.optional(0) ? node.StaticInt(0) : Scalar::Highest(DType::kI64).AsInt();
  Items inputs = node.inputs;
  inputs[1] = ConditionOf(node);
  const auto goes_on = [&] {
    if (!node.optional(1)) return true;
    const auto condition = node.known_sizes.Decide(inputs[1].AsTensor());
    if (!condition || condition->size() != 1) Unsupported("its condition depends on data");
    return condition->front().AsSize() != 0;
  };
  // The sizes that a step reads are guesses, by which the loop may never end.
  constexpr int64_t kMostSizesRead = 128;
  const int64_t num_symbols = std::ssize(node.module.symbols().hints());
  std::vector<Values> scans;
  int64_t iteration = 0;
  for (; iteration < limit && goes_on(); ++iteration) {
    if (std::ssize(node.module.symbols().hints()) - num_symbols > kMostSizesRead)
      Unsupported("its steps have more than ", kMostSizesRead, " shapes that depend on data");
    inputs[0] = Fill(node.module, {}, iteration, DType::kI64);
    const Items outputs = RunBody(body, inputs, body.captured);
    std::copy_n(outputs.begin(), inputs.size() - 1, inputs.begin() + 1);
    Collect(outputs, inputs.size() - 1, scans);
  }
  Items results(inputs.begin() + 2, inputs.end());
  for (const Values& scan : scans) results.emplace_back(node.Call("stack.default", {scan}));
  if (iteration == 0 && results.size() < node.wants_output.size()) {
    // The loop never runs. Import its body once anyway, unused, to learn the shapes of the empty
    // scan outputs.
    inputs[0] = Fill(node.module, {}, 0, DType::kI64);
    NewBlock(node, {}, body.captured, [&](const Values&, const Values& captures) {
      Items stand_ins;
      for (const Item& input : inputs) {
        stand_ins.emplace_back(
            Fill(node.module, input.AsTensor().sizes(), 0, input.tensor.dtype()));
      }
      Collect(RunBody(body, stand_ins, captures), inputs.size() - 1, scans);
      return Values();
    });
    for (const Values& scan : scans) {
      results.emplace_back(
          Fill(node.module, aten::Joined(Sizes{0}, scan[0].sizes()), 0, scan[0].dtype()));
    }
  }
  return results;
}

Items Loop(const Node& node) {
  const Subgraph& body = GraphOf(node, "body");
  Require(node.inputs.size() >= 2,
          "it needs a trip count and a condition, either of which may be absent");
  return BlocksOrElse([&] { return LoopAsBlocks(node, body).Build(); },
                      [&] { return LoopUnrolled(node, body); });
}

// How a Scan walks along its inputs, or fills its outputs.
struct Walks {
  Walks(const Node& node, std::string_view side, size_t count)
      : axes(node.IntsOr(absl::StrCat("scan_", side, "_axes"), Ints(count, 0))),
        reversed(node.IntsOr(absl::StrCat("scan_", side, "_directions"), Ints(count, 0))) {}

  Ints axes;
  Ints reversed;
};

Items RunScanBody(const Subgraph& body, const Items& inputs, const Values& captures,
                  size_t num_states) {
  Items outputs = body.build(inputs, captures);
  Require(outputs.size() >= num_states, "its body has too few outputs");
  return outputs;
}

Items ScanUnrolled(const Node& node, const Subgraph& body, const Walks& walks, int64_t length) {
  const size_t num_states = node.inputs.size() - walks.axes.size();
  Items inputs = node.inputs;
  std::vector<Values> scans;
  for (int64_t step = 0; step < length; ++step) {
    for (size_t index = 0; index < walks.axes.size(); ++index) {
      inputs[num_states + index] =
          node.Call("select.int", {node.in(num_states + index), walks.axes[index],
                                   walks.reversed[index] != 0 ? length - 1 - step : step});
    }
    const Items outputs = RunScanBody(body, inputs, body.captured, num_states);
    std::copy_n(outputs.begin(), num_states, inputs.begin());
    Collect(outputs, num_states, scans);
  }
  inputs.resize(num_states);
  const Walks fills(node, "output", scans.size());
  for (size_t index = 0; index < scans.size(); ++index) {
    if (fills.reversed[index] != 0) std::ranges::reverse(scans[index]);
    inputs.emplace_back(node.Call("stack.default", {scans[index], fills.axes[index]}));
  }
  return inputs;
}

// The loop carries the step, the states, and a tensor for each scan output, with a row for each
// step. Its invariants are the scanned inputs, and then what the body captures.
Items ScanAsBlocks(const Node& node, const Subgraph& body, const Walks& walks, Size length) {
  const Values tensors = node.tensors();
  const auto num_scanned = std::ssize(walks.axes);
  const auto num_states = std::ssize(tensors) - num_scanned;
  Values carried = {Fill(node.module, {}, 0, DType::kI64)};
  carried.insert(carried.end(), tensors.begin(), tensors.begin() + num_states);
  Values invariants(tensors.begin() + num_states, tensors.end());
  std::ranges::copy(body.captured, std::back_inserter(invariants));
  const auto position = [&](Value step, int64_t is_reversed) {
    return is_reversed != 0 ? length - 1 - step : step;
  };
  const auto run = [&](const Values& values, const Values& fixed) {
    Items inputs(values.begin() + 1, values.begin() + 1 + num_states);
    for (int64_t index = 0; index < num_scanned; ++index) {
      inputs.emplace_back(
          Gather(fixed[index], {position(values[0], walks.reversed[index])}, {walks.axes[index]}));
    }
    return TensorsOf(
        RunScanBody(body, inputs, Values(fixed.begin() + num_scanned, fixed.end()), num_states));
  };
  // This block is unused. It shows the types of the rows.
  const Values rows = NewBlock(node, carried, invariants, run)->results();
  for (auto row = rows.begin() + num_states; row != rows.end(); ++row) {
    carried.push_back(
        Fill(node.module, aten::Joined(Sizes{length}, row->sizes()), 0, row->dtype()));
  }
  const Walks fills(node, "output", rows.size() - num_states);
  Block* test = NewBlock(node, carried, invariants, [&](const Values& values, const Values&) {
    return Values{Less(values[0], length)};
  });
  Block* step = NewBlock(node, carried, invariants, [&](const Values& values, const Values& fixed) {
    Values next = run(values, fixed);
    for (size_t index = 0; index < fills.axes.size(); ++index) {
      Value& row = next[num_states + index];
      row = Scatter(values[1 + num_states + index], {position(values[0], fills.reversed[index])},
                    {0}, row, "assign");
    }
    next.insert(next.begin(), values[0] + 1);
    return next;
  });
  const Values results =
      node.module.Create(GetOp(kLoop), {carried, invariants}, {test, step}).results();
  Items outputs(results.begin() + 1, results.end());
  for (size_t index = 0; index < fills.axes.size(); ++index) {
    Value& scan = outputs[num_states + index].tensor;
    scan = aten::MoveAxes(scan, 0, NormalizeAxis(fills.axes[index], scan.rank()));
  }
  return outputs;
}

Items Scan(const Node& node) {
  const Subgraph& body = GraphOf(node, "body");
  const int64_t num_scanned = node["num_scan_inputs"].integer();
  Require(num_scanned >= 1 && num_scanned <= std::ssize(node.inputs), "it cannot scan ",
          num_scanned, " inputs");
  const size_t num_states = node.inputs.size() - num_scanned;
  const Walks walks(node, "input", num_scanned);
  const Size length = node.in(num_states).dim(walks.axes[0]);
  if (length == 0) Unsupported("it scans an empty axis");
  for (int64_t index = 0; index < num_scanned; ++index) {
    Require(node.in(num_states + index).dim(walks.axes[index]) == length,
            "its scanned inputs differ in length");
  }
  const auto unrolled = [&] { return ScanUnrolled(node, body, walks, length.Pin()); };
  if (length.is_static()) return unrolled();
  return BlocksOrElse([&] { return ScanAsBlocks(node, body, walks, length); }, unrolled);
}

const bool kRegistered =
    (DefineMany("If", If), DefineMany("Loop", Loop), DefineMany("Scan", Scan), true);

}  // namespace
}  // namespace frit::onnx_import
