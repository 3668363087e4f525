#!/bin/bash
# Makes real programs fail in known ways on one GPU, and prints their whole output as planted.txt has it.
# It needs root, nvcc, Open MPI, PyTorch, JAX, CuPy and ONNX Runtime. Its faulting kernels log Xid errors.
set -u
work=$(mktemp -d) && cd "$work" || exit
trap 'rm -rf "$work"' EXIT
export PYTHONUNBUFFERED=1 XLA_PYTHON_CLIENT_PREALLOCATE=false NCCL_SOCKET_IFNAME=lo GLOO_SOCKET_IFNAME=lo
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_btl_tcp_if_include=lo OMPI_MCA_oob_tcp_if_include=lo
plant() { echo "== $1 $2"; shift 2; timeout -k 3 45 "$@" 2>&1 </dev/null | sed 's/^== / == /'; echo; }
T='import torch,os;from torch import nn;'
J='import jax,jax.numpy as jnp;'
C='import cupy as cp;'
torch() { plant "$1" "torch: $2" env "${@:4}" python -c "$T$3"; }
jax() { plant "$1" "jax: $2" env "${@:4}" python -c "$J$3"; }
cupy() { plant "$1" "cupy: $2" env "${@:4}" python -c "$C$3"; }
each() {
  torch "$1" "$2" 'print(torch.ones(4,device="cuda").sum())' "${@:3}"
  jax "$1" "$2" 'print(jnp.ones(4).sum())' JAX_PLATFORMS=cuda "${@:3}"
  cupy "$1" "$2" 'print(cp.ones(4).sum())' "${@:3}"
  plant "$1" "c++: $2" env "${@:3}" ./k ok
}
cat > k.cu <<'E'
#include <cassert>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <unistd.h>
#include <sys/wait.h>
#include <thrust/device_vector.h>
#define CHECK(x) do { cudaError_t e = (x); if (e) { fprintf(stderr, "%s:%d: %s: %s\n", __FILE__, __LINE__, #x, cudaGetErrorString(e)); exit(1); } } while (0)
__global__ void put(int *p, long i) { assert(i >= 0); p[i] = 1; }
int main(int, char **v) {
  std::string m = v[1]; int *p;
  if (m == "thrust") { thrust::device_vector<char> big(1L << 40); }
  CHECK(cudaSetDevice(m == "ordinal" ? 3 : 0));
  CHECK(cudaMalloc(&p, m == "oom" ? 1L << 40 : 64));
  if (m == "fork" && fork()) { wait(0); return 1; }
  if (m == "fork") CHECK(cudaMalloc(&p, 64));
  put<<<1, m == "block" ? 2048 : 1>>>(m == "align" ? (int *)((char *)p + 1) : p, m == "oob" ? 1L << 36 : m == "assert" ? -1 : 0);
  CHECK(cudaGetLastError());
  CHECK(cudaDeviceSynchronize());
  puts("done");
}
E
cat > m.cu <<'E'
#include <mpi.h>
int main(int c, char **v) { MPI_Init(&c, &v); int r; MPI_Comm_rank(MPI_COMM_WORLD, &r); void *p; cudaMalloc(&p, 4096);
  if (r) MPI_Recv(p, 4096, MPI_CHAR, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE); else MPI_Send(p, 4096, MPI_CHAR, 1, 0, MPI_COMM_WORLD);
  MPI_Finalize(); }
E
cat > d.py <<'E'
import os, sys, datetime, torch, torch.distributed as d
backend, mode = sys.argv[1:]
rank = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(rank if mode == "ordinal" else 0)
d.init_process_group(backend, timeout=datetime.timedelta(seconds=15))
x = torch.ones(4 + (rank * 400 if mode == "shape" else 0), device="cuda")
if rank == 1 and mode == "oom": torch.empty(1 << 40, device="cuda")
if rank == 1 and mode == "assert": x[torch.tensor([9], device="cuda")].item()
if rank == 1 and mode == "bug": {}["lr"]
d.all_reduce(x)
print(x.sum())
d.destroy_process_group()
E
nvcc -arch=native -o k k.cu & nvcc -gencode arch=compute_80,code=sm_80 -o k80 k.cu & nvcc -arch=native -cudart shared -o kshared k.cu &
nvcc -ccbin mpicxx -o m m.cu & wait
ranks() { plant "$1" "torchrun: $2" env "${@:6}" torchrun --master-addr 127.0.0.1 --nproc-per-node "$3" d.py "$4" "$5"; }

each none "healthy" A=1
each no-visible-device "no device is visible" CUDA_VISIBLE_DEVICES=
mkdir stub empty && ln -s "$(find /usr/local/cuda/ -path '*stubs/libcuda.so' | head -1)" stub/libcuda.so.1
each stub-libcuda "the stub comes first" LD_LIBRARY_PATH="$work/stub"
for m in oom thrust; do plant out-of-memory "c++: $m" ./k $m; done
plant invalid-device-ordinal "c++: device 3" ./k ordinal
# These two print a bare status, which has other causes too.
plant open "c++: fork" ./k fork
plant open "c++: 2048 threads" ./k block
for m in oob align; do plant illegal-address "c++: $m" ./k $m; done
plant illegal-address "compute-sanitizer: out of bounds" compute-sanitizer ./k oob
plant none "compute-sanitizer: healthy" compute-sanitizer ./k ok
plant device-side-assert "c++: assert" ./k assert
plant arch-not-in-build "c++: built for sm_80" ./k80 ok
plant cuda-library-missing "c++: no libcudart on the path" /lib64/ld-linux-x86-64.so.2 --inhibit-cache --library-path empty ./kshared ok
plant arch-not-in-build "nvcc: a dropped target" nvcc -arch=sm_60 -c k.cu
plant mpi-not-cuda-aware "mpi: a device buffer over shared memory" mpirun -n 2 --oversubscribe --mca pml ob1 --mca btl self,vader --mca mpi_cuda_support 0 ./m
plant mpi-not-cuda-aware "mpi: a device buffer over tcp" mpirun -n 2 --oversubscribe --mca pml ob1 --mca btl self,tcp --mca mpi_cuda_support 0 ./m
plant mpi-not-cuda-aware "mpi: a device buffer over UCX without cuda" env UCX_TLS=sm,self mpirun -n 2 --oversubscribe --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any ./m
torch out-of-memory "too large" 'torch.empty(1<<40,device="cuda")'
torch out-of-memory "a memory fraction" 'torch.cuda.set_per_process_memory_fraction(.01);torch.empty(1<<30,device="cuda")'
torch out-of-memory "the async allocator" 'torch.empty(1<<40,device="cuda")' PYTORCH_CUDA_ALLOC_CONF=backend:cudaMallocAsync
torch host-out-of-memory "a CPU tensor" 'torch.empty(1<<46)'
torch cublas-init-failed "no room for a handle" 'a=torch.ones(8,8,device="cuda");k=[]
for n in 1<<28,1<<21:
  try:
    while len(k)<4000:k.append(torch.empty(n,dtype=torch.uint8,device="cuda"))
  except torch.OutOfMemoryError:pass
torch.cuda.caching_allocator_delete(torch.cuda.caching_allocator_alloc(512));print(a@a)'
torch device-side-assert "a label" 'print(nn.functional.cross_entropy(torch.ones(2,3).cuda(),torch.tensor([1,7]).cuda()))'
torch device-side-assert "an embedding, then a product" 'print(nn.Sequential(nn.Embedding(4,2),nn.Linear(2,2)).cuda()(torch.tensor([9]).cuda()))'
torch device-side-assert "NaN probabilities" 'print(torch.multinomial(torch.full((4,),torch.nan).cuda(),1))'
torch device-side-assert "a compiled index" 'print(torch.compile(lambda x,i:x[i]+1)(torch.ones(4).cuda(),torch.tensor([9]).cuda()))'
torch tensor-device-mismatch "a linear layer" 'nn.Linear(2,2).cuda()(torch.ones(1,2))'
torch tensor-device-mismatch "a convolution" 'nn.Conv2d(1,1,1)(torch.ones(1,1,2,2).cuda())'
torch tensor-device-mismatch "an LSTM" 'nn.LSTM(2,2).cuda()(torch.ones(1,1,2))'
torch tensor-device-mismatch "indices" 'torch.ones(4)[torch.tensor([1]).cuda()]'
torch tensor-device-mismatch "compiled" 'torch.compile(lambda a,b:a+b)(torch.ones(4),torch.ones(4).cuda())'
torch tensor-device-mismatch "a generator" 'torch.randn(4,device="cuda",generator=torch.Generator())'
torch tensor-device-mismatch "DataParallel" 'm=nn.DataParallel(nn.Linear(2,2));m.module.cpu();m(torch.ones(1,2))'
torch invalid-device-ordinal "cuda:3" 'torch.ones(4,device="cuda:3")'
torch invalid-device-ordinal "properties" 'torch.cuda.get_device_properties(3)'
torch invalid-device-ordinal "a checkpoint" 'torch.save(torch.ones(1),"c.pt");torch.load("c.pt",map_location="cuda:3")'
torch no-visible-device "a checkpoint" 'torch.save(torch.ones(1),"c.pt");torch.load("c.pt",map_location="cuda")' CUDA_VISIBLE_DEVICES=
torch fork-after-init "a loader's worker" 'torch.ones(1).cuda();list(torch.utils.data.DataLoader([1],num_workers=1,collate_fn=lambda b:torch.ones(1).cuda()))'
torch api-misuse "a copy in a graph's capture" 'x=torch.ones(1).cuda()
with torch.cuda.graph(torch.cuda.CUDAGraph()):x.item()'
torch open "shapes" 'torch.ones(2,3).cuda()@torch.ones(2,3).cuda()'
torch none "a compiled training step" 'm=torch.compile(nn.Sequential(nn.Conv2d(3,8,3),nn.Flatten(),nn.Linear(288,2)).cuda());m(torch.ones(2,3,8,8).cuda()).sum().backward();torch.cuda.amp.GradScaler();print("done")'
plant shm-too-small "torch: a loader with 1 MB of /dev/shm" unshare -m sh -c 'mount -t tmpfs -o size=1m none /dev/shm && python -c "import torch;list(torch.utils.data.DataLoader(torch.ones(4,1<<22),num_workers=1))"'
ranks none "NCCL at INFO" 1 nccl ok NCCL_DEBUG=INFO
ranks none "two ranks over gloo" 2 gloo ok
ranks duplicate-gpu-rank "two ranks on one GPU" 2 nccl ok NCCL_DEBUG=INFO
ranks invalid-device-ordinal "more ranks than GPUs" 2 nccl ordinal
ranks nccl-network "no such interface" 1 nccl ok NCCL_SOCKET_IFNAME=eth9
ranks nccl-network "no such interface, at INFO" 1 nccl ok NCCL_SOCKET_IFNAME=eth9 NCCL_DEBUG=INFO
ranks nccl-network "no such network" 1 nccl ok NCCL_NET=Libfabric NCCL_DEBUG=WARN
ranks out-of-memory "one rank of two" 2 gloo oom
ranks device-side-assert "one rank of two" 2 gloo assert
ranks open "one rank's own bug" 2 gloo bug
ranks collective-mismatch "sizes differ" 2 gloo shape
ranks collective-mismatch "sizes differ, in debug mode" 2 gloo shape TORCH_DISTRIBUTED_DEBUG=DETAIL
jax out-of-memory "too large" 'jnp.ones((1<<19,1<<19)).block_until_ready()'
jax no-visible-device "falls back to the CPU" 'print(jax.devices())' CUDA_VISIBLE_DEVICES=
jax none "a convolution" 'print(jax.lax.conv(jnp.ones((2,3,8,8)),jnp.ones((4,3,3,3)),(1,1),"SAME").sum())' TF_CPP_MIN_LOG_LEVEL=0
jax tensor-device-mismatch "CPU and GPU" 'jax.device_put(jnp.ones(4),jax.devices("cpu")[0])+jax.device_put(jnp.ones(4),jax.devices()[0])'
cupy out-of-memory "too large" 'cp.empty(1<<40)'
cupy invalid-device-ordinal "device 3" 'cp.cuda.Device(3).use()'
K='k=cp.RawKernel("extern \"C\" __global__ void k(int*p,long long i){p[i]=1;}","k");'
cupy illegal-address "out of bounds" "$K"'a=cp.ones(4);k((1,),(1,),(a,1<<36));print(a)'
cupy launch-config "2048 threads" "$K"'k((1,),(2048,),(cp.ones(4),0))'
cupy fork-after-init "a pool" 'import multiprocessing as m;cp.ones(1);m.get_context("fork").Pool(1).map(cp.ones,[1])'
printf '.version 9.9\n.target sm_80\n.address_size 64\n.visible .entry k(){ret;}\n' > new.ptx
cupy ptx-too-new "PTX 9.9" 'cp.RawModule(path="new.ptx").get_function("k")'
plant cpu-only-build "onnxruntime: the CPU package" python -c 'import onnx,onnxruntime as o;h=onnx.helper;v=lambda n:h.make_tensor_value_info(n,1,[1]);m=h.make_model(h.make_graph([h.make_node("Relu",["x"],["y"])],"g",[v("x")],[v("y")]),ir_version=9,opset_imports=[h.make_opsetid("",17)]);o.InferenceSession(m.SerializeToString(),providers=["CUDAExecutionProvider"])'
