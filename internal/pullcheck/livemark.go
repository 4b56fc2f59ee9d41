package pullcheck

import corev1 "k8s.io/api/core/v1"

// LiveMark returns the Subject.Live of a probe that begins on the node now.
func LiveMark(node *corev1.Node) string { return liveMark(node) }
