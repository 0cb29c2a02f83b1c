#!/usr/bin/env bash
# Usage: commands.sh FRIT STORED
# A script against the command of release 0.1, with each of its flags. It must keep passing as it is.
set -euxo pipefail
frit="$(realpath "$1")"
stored="$(dirname "$(realpath "$2")")"
cd "$TEST_TMPDIR"
export FRIT_CACHE_DIR="$PWD/cache"

cat >scale.frit <<'END'
graph(%x: f32[2]):
  %w = parameter(names=["w"], value=f32[2]{3, 4})
  %doubled = aten.mul.Tensor(self=%w, other=2)
  %y = aten.add.Tensor(self=%x, other=%doubled)
  return (%y, %doubled)
END
model="$stored/mixed.program.fritpb"
inputs="--inputs=$stored/mixed.inputs.safetensors"
prints() { grep -E -- "$1" <<<"$("$frit" "${@:2}" 2>&1)"; }

prints '6, 8' run scale.frit --fetch=doubled --target=interpreter
"$frit" run "$model" "$inputs" --outputs=out.safetensors --target=cpu --arch=avx2 --threads=1 \
  --dump_kernels=kernels --kernel_cache=false --pipeline=inference --allow_tf32=false
[[ -s out.safetensors && -n "$(ls kernels)" ]]
"$frit" compile "$model" --output=model.fritx --precision=bf16
"$frit" compile model.fritx --output=refitted.fritx
"$frit" run refitted.fritx "$inputs" --threads=1

prints elementwise_mul opt scale.frit --passes=Decomposer,RemoveIdentity
prints Decomposer opt scale.frit --time_passes --output=scale.fritpb
"$frit" opt "$model" --cinn_use_op_fusion=false --cinn_use_custom_call=true \
  --cinn_custom_call_deny_ops='matmul;conv2d' --cinn_use_fill_constant_folding=false \
  --cinn_use_common_subexpression_elimination=false --cinn_use_dense_merge_pass=false \
  --use_reduce_split_pass=false --enable_passes=EmptyPass --disable_passes=CastCollapsing \
  --cinn_pass_visualize_dir=dumps --output=unfused.frit
[[ -s unfused.frit && -n "$(ls dumps)" ]]
"$frit" run scale.fritpb --cinn_check_fusion_accuracy_pass=true
FLAGS_cinn_use_op_fusion=false prints BuildNonFusedGroupsPass passes --pipeline=training

report="$("$frit" bench scale.frit --seconds=0.01 --json --trace=trace.json)"
for key in compile_ms first_run_ms median_ms runs threads peak_rss_bytes weight_bytes \
  constant_bytes arena_bytes kernels name; do
  [[ "$report" == *"\"$key\""* ]]
done
"$frit" report scale.frit --output=report.html
[[ -s trace.json && -s report.html ]]
"$frit" check "$model" "$inputs"
"$frit" check scale.frit --rtol=1e-4 --atol=1e-6
printf '#!/bin/sh\n! grep -q mul "$1"\n' >has_mul.sh
chmod +x has_mul.sh
"$frit" reduce scale.frit --output=small.frit --script=./has_mul.sh
grep -q mul small.frit
prints aten.linear.default ops

training="$stored/training.fritpb"
train=(train "$training" --data="$stored/training.data.safetensors" --save=checkpoint.safetensors)
adam=(--optimizer=adam --lr=0.01 --beta1=0.8 --beta2=0.9 --eps=1e-6 --weight_decay=0.1
  --no_decay='*.bias' --freeze='layers.0.*' --accumulate=2 --clip_norm=1 --shuffle --seed=1
  --warmup_steps=1 --schedule=cosine --min_lr=0.001 --save_every=1 --log_every=1 --threads=1)
"$frit" "${train[@]}" "${adam[@]}" --steps=2
"$frit" "${train[@]}" "${adam[@]}" --steps=3 --resume=checkpoint.safetensors
"$frit" run "$training" --weights=checkpoint.safetensors
rm checkpoint.safetensors
"$frit" "${train[@]}" --optimizer=sgd --momentum=0.9 --nesterov --precision=bf16
prints assign opt "$training" --train

status=0
"$frit" run absent.pt2 || status=$?
((status == 1))
