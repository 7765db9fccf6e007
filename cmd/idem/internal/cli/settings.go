package cli

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/idem/idem/cmd/idem/internal/config"
)

// settingFlag collects the text of a flag without parsing it. Package config
// parses it later, in the same way as the setting's variable and its field in the file.
type settingFlag struct {
	config.Setting
	given map[string][]string
}

func (f settingFlag) String() string { return "" }
func (f settingFlag) Type() string   { return f.Setting.Type }

func (f settingFlag) Set(text string) error {
	if !f.IsList() {
		delete(f.given, f.Flag())
	}
	f.given[f.Flag()] = append(f.given[f.Flag()], text)
	return nil
}

// addSettings adds the flags of the gateway's settings to a command: those named in only, or else all.
// It returns the input for package config, which is filled in when the flags are parsed.
func addSettings(command *cobra.Command, process Process, only ...string) *config.Input {
	input := &config.Input{Flags: map[string][]string{}, Environment: process.Environment}
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringVar(&input.File, "config", "", "a YAML `file` with settings and routes")
	for _, setting := range config.Settings() {
		if setting.Secret || len(only) > 0 && !slices.Contains(only, setting.Name) {
			continue
		}
		flag := flags.VarPF(settingFlag{setting, input.Flags}, setting.Flag(), "", setting.Usage)
		if setting.Type == config.BoolType {
			flag.NoOptDefVal = "true"
		}
		if choices := strings.Split(setting.Type, "|"); len(choices) > 1 {
			// This fails only for a flag that is unknown or already has a completion function.
			_ = command.RegisterFlagCompletionFunc(flag.Name, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp))
		}
	}
	return input
}
