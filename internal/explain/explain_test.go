package explain

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/gpuvalidate/gpuvalidate/checks"
	"github.com/gpuvalidate/gpuvalidate/checks/cause"
)

const (
	illegalAccess = "RuntimeError: CUDA error: an illegal memory access was encountered"
	watchdog      = "Watchdog caught collective operation timeout: WorkNCCL(SeqNum=12, OpType=ALLREDUCE)"
	noGPUs        = "RuntimeError: No CUDA GPUs are available"
	mismatch      = "Failed to initialize NVML: Driver/library version mismatch"
)

func chain(r Result) string {
	var parts []string
	for _, d := range r.Diagnoses {
		parts = append(parts, strings.TrimSuffix(fmt.Sprintf("%s<%s", d.Cause, d.Follows), "<"))
	}
	return strings.Join(parts, " ")
}

func TestTheRootCauseComesBeforeItsConsequences(t *testing.T) {
	for want, files := range map[string][]string{
		"device-side-assert cublas-init-failed<device-side-assert":           {"CUBLAS_STATUS_ALLOC_FAILED\nCUDA error: device-side assert triggered"},
		"driver-library-mismatch no-visible-device<driver-library-mismatch":  {noGPUs, mismatch},
		"gpu-lost illegal-address<gpu-lost":                                  {illegalAccess, "NVRM: Xid (PCI:0000:00:1b): 79, pid=1"},
		"out-of-memory nccl-network<out-of-memory":                           {watchdog + "\nNCCL WARN Call to connect failed : Connection refused", "RuntimeError: CUDA out of memory."},
		"out-of-memory illegal-address":                                      {"2025-03-04 09:12:09 " + illegalAccess, "E0304 09:12:01.5 RuntimeError: CUDA out of memory."},
		"illegal-address out-of-memory":                                      {illegalAccess, "RuntimeError: CUDA out of memory."},
		"container-toolkit-missing driver-too-old<container-toolkit-missing": {"WARNING: The NVIDIA Driver was not detected.\nCUDA driver version is insufficient for CUDA runtime version"},
		"invalid-device-ordinal":                                             {"RuntimeError: cuda runtime error (10) : invalid device ordinal"},
		"":                                                                   {"[rank1]: KeyError: 'label'\n[rank0]: NCCL WARN Call to connect failed : Connection refused\n" + watchdog},
	} {
		if got := chain(read(t, files...).Explain()); got != want {
			t.Errorf("%q: %q, want %q", files, got, want)
		}
	}
}

func TestHintsAndSourceCodeAreNoErrors(t *testing.T) {
	for _, log := range []string{
		"Compile with `TORCH_USE_CUDA_DSA` to enable device-side assertions.\nFor debugging consider passing CUDA_LAUNCH_BLOCKING=1",
		`    raise RuntimeError("No CUDA GPUs are available")`,
		`    if "CUDA out of memory. Tried to allocate 1 GiB" in str(e):`,
		"    except cupy.CUDARuntimeError: # cudaErrorNoDevice",
		"+ dmesg | grep -i 'fallen off the bus'",
		"If you encounter RuntimeError: CUDA out of memory, lower the batch size",
		"using cuda:0\nOSError: [Errno 22] Invalid argument",
		"CUDA error: 0.0031 against the reference\nNCCL error rate 3",
		"Uncorrectable ECC errors: 0\nRemapping Failure Occurred : No\nXid errors: 0",
		"Could not load dynamic library 'libcudart.so.11.0'; dlerror: libcudart.so.11.0: cannot open shared object file\nIgnore above cudart dlerror if you do not have a GPU",
		"",
	} {
		if r := read(t, log).Explain(); len(r.Diagnoses) > 0 || r.Next == "" {
			t.Errorf("%q: %+v", log, r)
		}
	}
}

func TestAFailureWithNoCauseGetsItsOwnNextStep(t *testing.T) {
	r := read(t, "NCCL INFO NET/IB : No device found.\n"+watchdog).Explain()
	if len(r.Diagnoses) != 0 || len(r.Symptoms) != 1 || len(r.Harmless) != 1 || !strings.Contains(r.Next, "every rank") {
		t.Errorf("%+v", r)
	}
}

func TestOutOfMemoryIsToldApartByItsNumbers(t *testing.T) {
	const (
		recent = "CUDA out of memory. Tried to allocate %s. GPU 0 has a total capacity of 80.00 GiB of which %s is free. %s Of the allocated memory %s is allocated by PyTorch, and %s is reserved by PyTorch but unallocated."
		older  = "CUDA out of memory. Tried to allocate %s (GPU 0; 16.00 GiB total capacity; %s already allocated; %s free; %s reserved in total by PyTorch)"
		own    = "Including non-PyTorch memory, this process has %s memory in use."
	)
	for log, want := range map[string]string{
		fmt.Sprintf(recent, "400.00 GiB", "79.00 GiB", fmt.Sprintf(own, "518.00 MiB"), "0 bytes", "0 bytes"):                                                                tooLarge,
		fmt.Sprintf(recent, "20.00 MiB", "3.00 MiB", fmt.Sprintf(own, "79.90 GiB"), "79.00 GiB", "300.00 MiB"):                                                              tooLarge,
		fmt.Sprintf(recent, "35.60 GiB", "26.16 GiB", "Process 4120 has 53.16 GiB memory in use.", "11.97 GiB", "40.69 GiB"):                                                fragmented,
		fmt.Sprintf(recent, "2.00 GiB", "1.00 GiB", "Process 12 has 70.00 GiB memory in use. "+fmt.Sprintf(own, "9.00 GiB"), "8.00 GiB", "10.00 MiB"):                       otherProcess,
		fmt.Sprintf(recent, "2.00 GiB", "1.00 GiB", "Process 12 has 70.00 GiB memory in use. Process 13 has 9.00 GiB memory in use.", "8.00 GiB", "10.00 MiB"):              otherProcess,
		fmt.Sprintf(recent, "2.00 GiB", "1.00 GiB", "Process 12 has 78.90 GiB memory in use.", "66.10 GiB", "10.00 MiB"):                                                    tooLarge,
		fmt.Sprintf(recent, "2.00 GiB", "1.00 GiB", "Process 12 has 78.90 GiB memory in use.", "0 bytes", "0 bytes"):                                                        otherProcess,
		fmt.Sprintf(recent, "2.00 GiB", "1.00 GiB", "Process 12 has 70.00 GiB memory in use. "+fmt.Sprintf(own, "9.00 GiB")+" 71.20 GiB allowed;", "8.00 GiB", "10.00 MiB"): otherProcess,
		fmt.Sprintf(older, "2.00 GiB", "9.00 GiB", "1.00 GiB", "14.00 GiB"):                                                                                                 fragmented,
		fmt.Sprintf(older, "20.00 MiB", "1.00 GiB", "5.00 MiB", "1.10 GiB"):                                                                                                 otherProcess,
		fmt.Sprintf(older, "512.00 MiB", "14.20 GiB", "100.00 MiB", "14.50 GiB"):                                                                                            tooLarge,
		"Free memory on device (3.1/23.55 GiB) on startup is less than desired GPU memory utilization":                                                                      otherProcess,
		"RuntimeError: CUDA error: out of memory": "",
	} {
		for _, shown := range []string{log, wrappedAt(60, "")(log)} {
			if d := read(t, shown).Explain().Diagnoses; len(d) != 1 || d[0].Cause != cause.OutOfMemory || d[0].Kind != want {
				t.Errorf("%s: %+v, want %q", shown, d, want)
			}
		}
	}
}

func TestMemoryOutsidePyTorchIsNamed(t *testing.T) {
	d := read(t, "CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of 80.00 GiB of which 1.00 GiB is free. Including non-PyTorch memory, "+
		"this process has 78.00 GiB memory in use. Of the allocated memory 6.00 GiB is allocated by PyTorch, and 0 bytes is reserved by PyTorch but unallocated.").Explain().Diagnoses
	if len(d) != 1 || !strings.Contains(d[0].Summary, "72") || !strings.Contains(d[0].Summary, "outside PyTorch") {
		t.Errorf("%+v", d)
	}
}

func TestAMessageAmongJSONIsRead(t *testing.T) {
	for log, want := range map[string]cause.ID{
		`RuntimeError: job {"id": 3} failed with CUDA error: an illegal memory access was encountered, ctx={"rank": 0}`: cause.IllegalAddress,
		`{"level":"error","exception":"CUDA out of memory"}`:                                                            cause.OutOfMemory,
	} {
		if got := firstCause(read(t, log).Explain()); got != want {
			t.Errorf("%s: %s, want %s", log, got, want)
		}
	}
	if next := read(t, `{"step":1}`).Explain().Next; strings.Contains(next, "empty") {
		t.Errorf("a log of numbers: %s", next)
	}
}

func TestTheFixNamesVersionsThatWork(t *testing.T) {
	for log, want := range map[string]string{
		"The NVIDIA driver on your system is too old (found version 12020).":                                 "CUDA 12.2 or older, such as torch 2.7.1+cu118",
		"unsatisfied condition: cuda>=12.4, please update":                                                   "driver 550",
		"Driver Version: 470.57.02 CUDA Version: 11.4\ntorch-2.5.1+cu124\ncudaErrorInsufficientDriver":       "driver 525.60.13 or newer",
		"Unsupported .version 8.4; current version is '8.2'":                                                 "driver 550 or newer, which CUDA 12.4 needs",
		"with CUDA capability sm_120 is not compatible with the current PyTorch\nPyTorch version: 2.7.0":     "torch 2.7.0+cu128 has it, and runs on driver 570",
		"Device 0: Tesla K80, compute capability 3.7\nno kernel image is available for execution":            "to 11.8",
		"were compiled with different CUDA versions. PyTorch has CUDA Version=11.7 and torchvision has 11.8": "torch 2.0.1+cu117 with torchvision 0.15.2+cu117",
		"[ONNXRuntimeError] : 1 : FAIL : libcublasLt.so.11: cannot open shared object file":                  "onnxruntime-gpu is built for CUDA 12",
		"Bfloat16 is only supported on GPUs with compute capability of at least 8.0.":                        "g2-standard-4 (L4)",
	} {
		if d := read(t, log).Explain().Diagnoses; len(d) == 0 || !strings.Contains(d[0].Fix, want) {
			t.Errorf("%q: %+v, want %q", log, d, want)
		}
	}
}

func TestAMachineConfirmsOrRulesOutACause(t *testing.T) {
	finding := func(check string, status checks.Status, id cause.ID) checks.Target {
		return checks.Target{Name: "gpu7", Findings: []checks.Finding{{Check: check, Status: status, Cause: id, Summary: "seen"}}}
	}
	for _, c := range []struct {
		log     string
		machine checks.Target
		want    string
	}{
		{mismatch, finding("driver-libraries", checks.Fail, cause.DriverLibraryMismatch), "driver-library-mismatch confirmed"},
		{mismatch, finding("driver-libraries", checks.Pass, ""), "driver-library-mismatch ruled-out"},
		{mismatch, finding("driver-libraries", checks.Skip, ""), "driver-library-mismatch undecided"},
		{mismatch, finding("evidence", checks.Error, cause.HostUnreachable), "driver-library-mismatch undecided"},
		{illegalAccess, finding("mig", checks.Fail, cause.MIGMode), "illegal-address undecided"},
		{noGPUs, finding("mig", checks.Fail, cause.MIGMode), "mig-mode confirmed"},
		{watchdog, finding("gpu-present", checks.Fail, cause.GPULost), "gpu-lost confirmed"},
		{mismatch + "\n" + illegalAccess, finding("driver-libraries", checks.Pass, ""), "illegal-address undecided"},
	} {
		d := read(t, c.log).Explain(c.machine).Diagnoses[0]
		if got := fmt.Sprint(d.Cause, " ", d.Machines[0].Verdict); got != c.want {
			t.Errorf("%q on %+v: %s, want %s", c.log, c.machine.Findings, got, c.want)
		}
	}
}

func TestAClearMachineLeavesWhatBelongsToTheJob(t *testing.T) {
	machine := checks.Target{Name: "gpu7"}
	for _, name := range []string{"compute-mode", "gpu-visible", "visible-devices", "shared-memory"} {
		machine.Findings = append(machine.Findings, checks.Finding{Check: name, Status: checks.Pass, Summary: "seen"})
	}
	for _, id := range []cause.ID{cause.DeviceBusy, cause.NoVisibleDevice, cause.ShmTooSmall} {
		if c := consult(id, machine); c.Verdict != undecided || !strings.Contains(c.Reason, "seen; that leaves ") {
			t.Errorf("%s: %+v", id, c)
		}
	}
}

func TestWitnessesAreChecksThatExist(t *testing.T) {
	for _, c := range cause.All() {
		for _, name := range witnesses(c.ID) {
			if !slices.ContainsFunc(checks.List(), func(d checks.Description) bool { return d.Name == name }) {
				t.Errorf("%s: there is no check %s", c.ID, name)
			}
		}
	}
}

func TestQuotesAreShortHarmlessAndWithoutSecrets(t *testing.T) {
	log := "first\n" + strings.Repeat("pad ", 150) + "HF_TOKEN=abcdef123456 Authorization: Basic abcdefYWJj \a\u202e " + illegalAccess + strings.Repeat(" pad", 50) + "\n"
	r := read(t, log).Explain()
	var out strings.Builder
	if err := r.WriteText(&out); err != nil {
		t.Fatal(err)
	}
	d := r.Diagnoses[0]
	if len(d.Lines[0]) > quoteBytes+len("……") || d.Places[0] != (Place{"0.log", 2}) || !strings.Contains(out.String(), illegalAccess) ||
		strings.ContainsAny(out.String(), "\a\u202e") || strings.Contains(out.String(), "abcdef") {
		t.Errorf("%+v\n%s", d, &out)
	}
}

func TestAnErrorIsFoundAnywhereInAnOverLongLine(t *testing.T) {
	for _, at := range []int{0, pieceBytes - 40, bufferBytes - 40, 3 * bufferBytes} {
		if got := firstCause(read(t, strings.Repeat("x", at)+illegalAccess+strings.Repeat("y", 5000)).Explain()); got != cause.IllegalAddress {
			t.Errorf("at %d: %s", at, got)
		}
	}
}

func TestBinaryInputIsRefused(t *testing.T) {
	noise := make([]byte, 4096)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	for name, data := range map[string]string{
		"noise": string(noise), "zipped noise": gzipped(string(noise)), "zeros": strings.Repeat("\x00", 50000),
		"program": "\x7fELF\x02\x01\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x03\x00>\x00" + illegalAccess,
	} {
		if err := New(nil).Read(name, strings.NewReader(data)); !errors.Is(err, errBinary) {
			t.Errorf("%s: %v", name, err)
		}
	}
	read(t, "caf\xe9 in Latin-1", strings.Repeat("12/60 [==>..]"+strings.Repeat("\b", 13), 99), "cut"+strings.Repeat("\x00", 900)+strings.Repeat("by a crash\n", 9))
}

func TestACutGzipFileIsReadUpToTheCut(t *testing.T) {
	whole := gzipped(illegalAccess + "\n" + strings.Repeat("step 1\n", 100))
	if r := read(t, whole[:len(whole)-6]).Explain(); firstCause(r) != cause.IllegalAddress || len(r.Notes) != 1 {
		t.Errorf("%+v", r)
	}
}

func TestAWarningIsNotTakenForWhyAWorkloadFailed(t *testing.T) {
	if f := Diagnoser(nil)("libibverbs: Warning: RLIMIT_MEMLOCK is 32768 bytes.\nKeyError: 'label'"); f.Cause != "" {
		t.Errorf("%+v", f)
	}
}

func FuzzRead(f *testing.F) {
	for _, disguise := range disguises() {
		if seed := disguise(illegalAccess + "\nNVRM: Xid (PCI:0000:00:1b): 79, pid=1"); len(seed) < 1000 {
			f.Add(seed)
		}
	}
	f.Add(`{"a":"\u00` + "\x1b[\x1b]#01\\")
	f.Add("out of memory. Tried to allocate 1..e9 GiB (GPU 0; 0 bytes total capacity; 9 TiB already allocated; . B free;")
	f.Fuzz(func(t *testing.T, log string) {
		l := New(nil)
		if l.Read("log", strings.NewReader(log)) != nil {
			return
		}
		for _, d := range l.Explain().Diagnoses {
			if d.Summary == "" || d.Fix == "" || d.Blame == "" || len(d.Lines) == 0 || len(d.Lines) != len(d.Places) {
				t.Errorf("%+v", d)
			}
		}
	})
}

func TestANewErrorIsFoundAmongRepeatsOfAnother(t *testing.T) {
	for _, c := range []struct{ repeated, once, want string }{
		{"[rank1]: CUDA error 700\n", "[rank2]: CUDA error 214\n", "ecc-error"},
		{"[1.5] NVRM: Xid (PCI:0000:00:1e): 31, pid=7\n", "[1.6] NVRM: Xid (PCI:0000:00:1e): 79, pid=7\n", "gpu-lost"},
	} {
		many := strings.Repeat(c.repeated, 5000)
		got := read(t, many+c.once+many).Explain().Diagnoses
		if len(got) == 0 || string(got[0].Cause) != c.want {
			t.Errorf("%q: got %v, want %s first", c.once, got, c.want)
		}
	}
}

func TestAMessageKeepsItsVersionsWhereverItStartsInALine(t *testing.T) {
	const message = "NVRM: API mismatch: the client has the version 535.54.03, but#012NVRM: this kernel module has the version 530.30.02.  Please#012NVRM: make sure"
	for n := range 100 {
		log := "Mar  4 09:12:01 " + strings.Repeat("n", n) + " kernel: " + message
		if d := read(t, log).Explain().Diagnoses; len(d) != 1 || !strings.Contains(d[0].Summary, "535.54.03") || !strings.Contains(d[0].Summary, "530.30.02") {
			t.Fatalf("%q: %+v", log, d)
		}
	}
}

func TestAStatusWithSeveralCausesGetsTheStepThatTellsThemApart(t *testing.T) {
	for log, want := range map[string]string{
		"CUDA_ERROR_INVALID_PTX: a PTX JIT compilation failed": "ptxas -v",
		"CUDA error: device kernel image is invalid":           "cuobjdump",
		"CUDA error: invalid resource handle":                  "context",
		"CUDA error: invalid argument":                         "CUDA_LAUNCH_BLOCKING",
	} {
		if r := read(t, log).Explain(); !strings.Contains(r.Next, want) {
			t.Errorf("%q: the next step is %q", log, r.Next)
		}
	}
}
