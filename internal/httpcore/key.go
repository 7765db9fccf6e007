package httpcore

import "github.com/idem/idem/internal/keysyntax"

// parseKey reads the lines of the key header.
func (c *Core) parseKey(lines []string) (string, error) {
	if len(lines) == 0 {
		return "", keysyntax.Missing("an " + c.options.KeyHeader + " header")
	}
	key, err := keysyntax.Parse(lines)
	if err != nil {
		return "", keysyntax.Invalid(c.options.KeyHeader+" header", err)
	}
	return key, nil
}
