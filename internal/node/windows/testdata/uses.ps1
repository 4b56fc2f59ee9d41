# Prints everything that each script takes from PowerShell and .NET: syntax, commands and their
# parameters, types, and methods with their number of arguments. Each line starts with the file's name.
using namespace System.Management.Automation.Language

function Get-Tokens($Tokens) { foreach ($token in $Tokens) { $token; Get-Tokens $token.NestedTokens } }

foreach ($file in $args) {
    $tokens = $errors = $null
    $script = [Parser]::ParseFile($file, [ref]$tokens, [ref]$errors)
    $nodes = $script.FindAll({ $true }, $true)
    $functions = $nodes | Where-Object { $_ -is [FunctionDefinitionAst] } | ForEach-Object { $_.Name }
    $assigned = $nodes | Where-Object { $_ -is [VariableExpressionAst] } | Where-Object {
        $target = if ($_.Parent -is [ArrayLiteralAst]) { $_.Parent } else { $_ }
        $target.Parent -is [ParameterAst] -or $target.Parent.Left -eq $target -and $target.Parent -isnot [BinaryExpressionAst] -or $target.Parent.Variable -eq $target
    } | ForEach-Object { $_.VariablePath.UserPath }

    $uses = @(
        if ($errors) { 'a syntax error' }
        foreach ($token in Get-Tokens $tokens) {
            if (!$token.TokenFlags.HasFlag([TokenFlags]::CommandName)) { "token $($token.Kind)" }
            if ($token.Kind -eq 'Number' -and $token.Text -notmatch '^(-?\d+|1MB)$') { "number $($token.Text)" }
            if ($token.Kind -eq 'StringExpandable' -and $token.Text -cmatch '`([eu])') { "escape $($Matches[1])" }
        }
        foreach ($node in $nodes) {
            "syntax $($node.GetType().Name)"
            if ($node -is [VariableExpressionAst] -and $assigned -notcontains $node.VariablePath.UserPath) { "variable $($node.VariablePath.UserPath)" }
            if ($node -is [PipelineAst] -and $node.Background) { 'a background job' }
            if ($node -is [TypeExpressionAst] -or $node -is [AttributeBaseAst]) { "type $($node.TypeName)" }
            if ($node -is [InvokeMemberExpressionAst]) { "method $(if ($node.Static) { "$($node.Expression)::" })$($node.Member)/$($node.Arguments.Count)" }
            elseif ($node -is [MemberExpressionAst] -and $node.Static) { "property $node" }
            if ($node -is [CommandAst] -and $node.GetCommandName() -and $functions -notcontains $node.GetCommandName()) {
                "command $($node.GetCommandName())"
                foreach ($element in $node.CommandElements) { if ($element -is [CommandParameterAst]) { "command $($node.GetCommandName()) -$($element.ParameterName)" } }
            }
        }
    )
    foreach ($use in $uses | Sort-Object -Unique) { [Console]::Out.WriteLine("$([IO.Path]::GetFileName($file)) $use") }
}
