package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/gpuvalidate/gpuvalidate/checks"
	"github.com/gpuvalidate/gpuvalidate/evidence"
	"github.com/gpuvalidate/gpuvalidate/internal/explain"
	"github.com/gpuvalidate/gpuvalidate/internal/report"
	"github.com/gpuvalidate/gpuvalidate/remote"
)

func (a *app) explainCommand() *cobra.Command {
	var (
		format, reportFile string
		j                  = job{probe: probeFlags{parallel: defaultParallel}}
	)
	cmd := &cobra.Command{
		Use:   "explain [FILE...]",
		Short: "Name the root cause in a job's or the kernel's log",
		Long: `Name the root cause in the logs of one failed job, with the lines that show it
and the fix. With no file, or "-", it reads standard input.

--report or --host confirms or rules out a cause with evidence from the machine.
--host checks at level passive, which does not disturb a running job.

It exits 0 on any text that it could read, whatever it found.`,
		Example: "  gpuvalidate explain slurm-4120.out\n  sudo dmesg | gpuvalidate explain - rank*.log.gz\n  gpuvalidate explain train.log --host gpu7 --sudo",
		RunE: func(cmd *cobra.Command, paths []string) error {
			asJSON, err := wantsJSON(format)
			if err := cmp.Or(refuseEmpty(cmd.Flags()), err, j.judge.load()); err != nil {
				return err
			}
			if len(paths) == 0 && term.IsTerminal(int(os.Stdin.Fd())) {
				return errors.New("name a log file, or pipe one in, as in `sudo dmesg | gpuvalidate explain`")
			}
			machines, err := savedMachines(reportFile)
			if err != nil {
				return err
			}
			// The rules are most of the heap and stay alive, so Go's usual doubling would only waste memory.
			const heapGrowthPercent = 20
			defer debug.SetGCPercent(debug.SetGCPercent(heapGrowthPercent))
			log := explain.New(j.judge.tables)
			if len(paths) == 0 {
				paths = []string{"-"}
			}
			for _, path := range paths {
				if err := a.readLog(log, path); err != nil {
					return err
				}
			}
			checked, err := a.checkPassively(cmd.Context(), &j)
			if err != nil {
				return err
			}
			result := log.Explain(append(machines, checked...)...)
			if asJSON {
				return written(report.EncodeJSON(a.stdout, result))
			}
			return written(result.WriteText(a.stdout))
		},
	}
	flags := cmd.Flags()
	j.flags, flags.SortFlags = flags, false
	flags.StringVar(&format, "format", "text", "`format` of standard output: text or json")
	flags.StringVar(&reportFile, "report", "", "saved report `file` of the machine that the job ran on")
	flags.StringSliceVar(&j.hosts, "host", nil, "read evidence from `[user@]host[:port]` over SSH; repeatable")
	flags.StringArrayVar(&j.probe.request.Python, "python", nil, "`path` on the host of the job's interpreter or environment; repeatable")
	flags.BoolVar(&j.probe.request.Sudo, "sudo", false, "read the host's kernel log through sudo -n")
	flags.DurationVar(&j.probe.timeout, "timeout", 0, "deadline of each host (default 3m)")
	j.ssh.register(flags)
	registerMatrices(flags, &j.judge.matricesDir)
	return cmd
}

func (a *app) readLog(log *explain.Log, path string) error {
	name, in := "stdin", a.stdin
	if path != "-" {
		f, err := os.Open(path)
		if err != nil && strings.Contains(path, " ") && !errors.Is(err, fs.ErrPermission) {
			return fmt.Errorf("%q is not a file; to explain a message, pipe it in: echo 'MESSAGE' | gpuvalidate explain", path)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", path, errors.Unwrap(err))
		}
		defer func() { _ = f.Close() }()
		name, in = path, f
	}
	err := log.Read(name, in)
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		err = fmt.Errorf("%w; name the log files themselves", e.Err)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// savedMachines returns the rows of a report that were seen on a machine.
func savedMachines(path string) ([]checks.Target, error) {
	if path == "" {
		return nil, nil
	}
	saved, err := report.Load(path)
	if err != nil {
		return nil, fmt.Errorf("--report: %w", err)
	}
	machines := slices.DeleteFunc(saved.Targets, func(t checks.Target) bool { return t.Predicted })
	if len(machines) == 0 {
		return nil, fmt.Errorf("--report: %s describes no machine; save one with `gpuvalidate run --out DIR`", path)
	}
	return machines, nil
}

func (a *app) checkPassively(ctx context.Context, j *job) ([]checks.Target, error) {
	if len(j.hosts) == 0 && j.ssh.via == "" {
		return nil, nil
	}
	c, err := j.judge.controller("")
	if err != nil {
		return nil, err
	}
	if err := j.probe.apply(c, evidence.Passive); err != nil {
		return nil, err
	}
	var dialer *remote.Dialer
	if j.ssh.via == "" {
		if dialer, err = remote.NewDialer(j.ssh.config); err != nil {
			return nil, err
		}
		defer func() { _ = dialer.Close() }()
	}
	machines, err := j.machines(ctx, c, dialer)
	if err != nil {
		return nil, err
	}
	a.catchSignals()
	display := a.display()
	c.Progress = display
	targets := c.CheckAll(ctx, machines)
	display.Close()
	for _, t := range targets {
		for _, f := range t.Findings {
			if f.Check == "evidence" && f.Status == checks.Error {
				a.say("warning: %s was not checked: %s. %s", t.Name, f.Summary, f.Fix)
			}
		}
	}
	return targets, ctx.Err()
}
